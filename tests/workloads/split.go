// Spends 50 : 30 : 20 of its time under three callers that are inlined, in calls of under a millisecond.
// Usage: split SECONDS
package main

import (
	"fmt"
	"os"
	"strconv"
	"syscall"
)

var sink uint64

//go:noinline
func spin(count uint64) {
	for index := uint64(0); index < count; index++ {
		sink = sink*31 + index
	}
}

func half()  { spin(100000) }
func third() { spin(60000) }
func fifth() { spin(40000) }

func used() float64 {
	var usage syscall.Rusage
	syscall.Getrusage(syscall.RUSAGE_SELF, &usage)
	return float64(usage.Utime.Nano()) / 1e9
}

func main() {
	seconds, _ := strconv.ParseFloat(os.Args[1], 64)
	fmt.Println("ready")
	for used() < seconds {
		half()
		third()
		fifth()
	}
}
