package s3server

import (
	"errors"
	"math/rand/v2"
	"net"
	"os"
	"strconv"
)

// The server needs eight ports, and cannot choose them itself. They come in blocks from below
// the range of outgoing connections. Whoever listens on a block's first port owns the block.
const (
	firstPort = 20000
	blockSize = 9
	blocks    = 1000
)

// claimPorts returns the first port of a free block, and the socket that owns it.
func claimPorts() (first int, claim *os.File, _ error) {
	for range 100 {
		first = firstPort + rand.IntN(blocks)*blockSize
		listener, err := listen(first)
		if err != nil {
			continue
		}
		if !areFree(first+1, first+blockSize) {
			_ = listener.Close()
			continue
		}
		claim, err = listener.File()
		return first, claim, errors.Join(err, listener.Close())
	}
	return 0, nil, errors.New("no free ports on loopback")
}

func areFree(from, to int) bool {
	for port := from; port < to; port++ {
		listener, err := listen(port)
		if err != nil {
			return false
		}
		_ = listener.Close()
	}
	return true
}

func listen(port int) (*net.TCPListener, error) {
	return net.ListenTCP("tcp4", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: port})
}

func endpointAt(port int) string { return "http://127.0.0.1:" + strconv.Itoa(port) }
