package filesync

import (
	"bufio"
	"io"
	"sync"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
)

// codec is the name of a compressor on the sandbox; "": none.
type codec string

const (
	zstdCodec codec = "zstd"
	gzipCodec codec = "gzip"
)

var codecs = map[string]codec{"zstd": zstdCodec, "gzip": gzipCodec}

// With a concurrency of one, neither starts a goroutine. Their options are valid, so they cannot fail.
var (
	zstdWriters = sync.Pool{New: func() any {
		w, _ := zstd.NewWriter(nil, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithEncoderConcurrency(1),
			zstd.WithWindowSize(512<<10), zstd.WithLowerEncoderMem(true))
		return w
	}}
	zstdReaders = sync.Pool{New: func() any {
		r, _ := zstd.NewReader(nil, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(8<<20))
		return r
	}}
)

// compress passes on what write writes, in pieces large enough for the link.
func (c codec) compress(to io.Writer, write func(io.Writer) error) error {
	buffered := bufio.NewWriterSize(to, 64<<10)
	var err error
	switch c {
	case zstdCodec:
		w := zstdWriters.Get().(*zstd.Encoder)
		defer zstdWriters.Put(w)
		w.Reset(buffered)
		if err = write(w); err == nil {
			err = w.Close()
		}
	case gzipCodec:
		w, _ := gzip.NewWriterLevel(buffered, gzip.BestSpeed)
		if err = write(w); err == nil {
			err = w.Close()
		}
	default:
		err = write(buffered)
	}
	if err != nil {
		return err
	}
	return buffered.Flush()
}

// decompress returns the plain data, and a function to call when done with it.
func (c codec) decompress(from *bufio.Reader) (plain *bufio.Reader, release func(), err error) {
	switch c {
	case zstdCodec:
		r := zstdReaders.Get().(*zstd.Decoder)
		err := r.Reset(from)
		return bufio.NewReaderSize(r, 32<<10), func() { _ = r.Reset(nil); zstdReaders.Put(r) }, err
	case gzipCodec:
		r, err := gzip.NewReader(from)
		return bufio.NewReaderSize(r, 32<<10), func() {}, err
	default:
		return from, func() {}, nil
	}
}

// reading makes a reader of plain data, which reads to the end, into one of compressed data.
func (c codec) reading(read func(*bufio.Reader) error) func(*bufio.Reader) error {
	return func(from *bufio.Reader) error {
		plain, release, err := c.decompress(from)
		defer release()
		if err != nil {
			return err
		}
		return read(plain)
	}
}

// shrinks reports whether a sample is worth compressing. Weights are not.
func shrinks(sample []byte) bool {
	w := zstdWriters.Get().(*zstd.Encoder)
	defer zstdWriters.Put(w)
	return len(w.EncodeAll(sample, nil)) < len(sample)*7/10
}
