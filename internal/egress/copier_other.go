//go:build !linux

package egress

import (
	"errors"
	"io"
	"time"
)

// copier moves bytes between sockets.
type copier struct{}

func (*copier) close() {}

// copy copies until src ends, which is not an error.
func (*copier) copy(dst, src socket) error {
	buffer := make([]byte, 32<<10)
	for {
		n, err := src.Read(buffer)
		if _, err := dst.Write(buffer[:n]); err != nil {
			return writeError{err}
		}
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
	}
}

// awaitSent gives the kernel a moment to deliver what was written, which a reset would throw away.
func awaitSent(socket, time.Time) { time.Sleep(50 * time.Millisecond) }
