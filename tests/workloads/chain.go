// All the time is in main.leaf, which has no frame of its own, under main.main;main.middle.
package main

var sink int

//go:noinline
func leaf() {
	for i := 0; i < 1000000; i++ {
		sink += i * i
	}
}

//go:noinline
func middle() {
	for i := 0; i < 200; i++ {
		leaf()
	}
}

func main() { middle() }
