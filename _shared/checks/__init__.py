"""What a skill and the monitor both measure."""
