// Spends 50 : 30 : 20 of its time under three callers that are inlined, in calls of under a millisecond.
// Usage: split SECONDS
package main

import (
	"fmt"
	"os"
	"strconv"
	"syscall"
)

var sink, scale uint64 = 0, 20000

//go:noinline
func spin(count uint64) {
	for index := uint64(0); index < count; index++ {
		sink = sink*31 + index
	}
}

func half()  { spin(scale * 5) }
func third() { spin(scale * 3) }
func fifth() { spin(scale * 2) }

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
		// Samples fall into step with rounds of one length.
		scale = 10000 + (scale*7919+sink>>40)%20000
	}
}
