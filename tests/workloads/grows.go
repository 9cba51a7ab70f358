// Four goroutines each call main.descend 201 times, so deep that their stacks are moved, and change threads meanwhile.
package main

import (
	"fmt"
	"time"
)

//go:noinline
func descend(depth int) int {
	var room [128]int
	room[depth%128] = 1
	if depth == 0 {
		time.Sleep(time.Millisecond)
		return 0
	}
	return descend(depth-1) + room[depth%128]
}

func main() {
	results := make(chan int)
	for i := 0; i < 4; i++ {
		go func() { results <- descend(200) }()
	}
	fmt.Println(<-results + <-results + <-results + <-results)
}
