// Many goroutines call C under two callers, and C calls Go back. With an argument, there is only one round.
package main

// void c_spin(long count);
// void c_calls_back(void);
import "C"
import (
	"os"
	"sync"
)

var sink uint64

//export calledBack
func calledBack() {
	for index := uint64(0); index < 200000; index++ {
		sink = sink*31 + index
	}
}

//go:noinline
func callsC() { C.c_spin(200000) }

//go:noinline
func callsGoThroughC() { C.c_calls_back() }

func main() {
	println("ready")
	for round := 0; round == 0 || len(os.Args) == 1; round++ {
		var all sync.WaitGroup
		for range [40]int{} {
			all.Add(1)
			go func() {
				callsC()
				callsGoThroughC()
				all.Done()
			}()
		}
		all.Wait()
	}
}
