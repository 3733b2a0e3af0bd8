package gitrepo

import (
	"errors"
	"strings"
)

var errMalformed = errors.New("it is cut short or malformed")

// cursor reads git's binary formats. Past the end it gives zeros, and says so in failed.
type cursor struct {
	rest   string
	failed bool
}

func (c *cursor) fail() { c.rest, c.failed = "", true }

func (c *cursor) take(n int) string {
	if n < 0 || n > len(c.rest) {
		c.fail()
		return ""
	}
	taken := c.rest[:n]
	c.rest = c.rest[n:]
	return taken
}

// until takes the text before a separator, and drops the separator.
func (c *cursor) until(separator byte) string {
	taken := c.take(strings.IndexByte(c.rest, separator))
	c.take(1)
	return taken
}

// number reads a big-endian integer of some bytes.
func (c *cursor) number(width int) (n uint64) {
	taken := c.take(width)
	for i := range len(taken) {
		n = n<<8 | uint64(taken[i])
	}
	return n
}

func (c *cursor) uint32() uint32 { return uint32(c.number(4)) }

// offset reads groups of 7 bits, the highest first, where each further group adds one.
func (c *cursor) offset() (n int64) {
	for range 8 {
		b := c.number(1)
		if n = n<<7 | int64(b&0x7f); b < 0x80 {
			return n
		}
		n++
	}
	c.fail()
	return 0
}

// size reads groups of 7 bits, the lowest first.
func (c *cursor) size() (n int64) {
	for shift := 0; shift < 56; shift += 7 {
		b := c.number(1)
		if n |= int64(b&0x7f) << shift; b < 0x80 {
			return n
		}
	}
	c.fail()
	return 0
}
