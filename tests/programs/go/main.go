package main

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"
)

type Point struct{ x, y int }

func compute(a, b int) int {
	point := Point{a, b}
	empty := []int{}
	product := a * b                          // product
	return product + len(empty) + point.x - a // result
}

func big() int {
	numbers := make([]int, 1000000)
	for index := range numbers {
		numbers[index] = index
	}
	text := strings.Repeat("x", 5000000)
	return len(numbers) + len(text) // big
}

func deep(depth int) int {
	if depth == 0 {
		return 0 // bottom
	}
	return deep(depth-1) + 1
}

func crash(divisor int) int {
	return 100 / divisor // crash
}

func spin() {
	turns := 0
	fmt.Println("spinning")
	for {
		turns++ // spin
		time.Sleep(10 * time.Millisecond)
	}
}

func deadlock() {
	var lock sync.Mutex
	lock.Lock()
	lock.Lock() // deadlock
}

func main() {
	switch os.Args[1] {
	case "big":
		big()
	case "deep":
		deep(100)
	case "crash":
		crash(0)
	case "spin":
		spin()
	case "deadlock":
		deadlock()
	}
	total := compute(6, 7) // call
	for index := 0; index < 10; index++ {
		total += index // loop
	}
	folder, _ := os.Getwd()
	fmt.Println("total", total, os.Getenv("GREETING"), filepath.Base(folder))
	os.Exit(3)
}
