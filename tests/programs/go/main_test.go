package main

import "testing"

func TestPasses(t *testing.T) {}

func TestCompute(t *testing.T) {
	t.Run("2 * 3", func(t *testing.T) {
		got := compute(2, 3)
		if got != 7 {
			t.Errorf("got %d, want 7", got) // assertion
		}
	})
}
