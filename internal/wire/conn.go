package wire

import (
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"os"
	"sync"
	"syscall"
)

const maxDescriptors = 8

// Conn carries messages, and descriptors with them, over a Unix stream socket.
type Conn struct {
	*net.UnixConn

	// Limit is the largest message that Receive accepts.
	Limit   int
	sending sync.Mutex
}

// NewConn wraps a connected socket.
func NewConn(socket *net.UnixConn) *Conn { return &Conn{UnixConn: socket, Limit: 1 << 28} }

// FileConn takes over a connected socket's descriptor.
func FileConn(file *os.File) (*Conn, error) {
	defer file.Close()
	conn, err := net.FileConn(file)
	if err != nil {
		return nil, err
	}
	socket, ok := conn.(*net.UnixConn)
	if !ok {
		return nil, fmt.Errorf("%s is not a Unix socket", file.Name())
	}
	return NewConn(socket), nil
}

// Send writes one message. Several goroutines may call it.
func (c *Conn) Send(kind byte, payload []byte, files ...*os.File) error {
	data := append(binary.LittleEndian.AppendUint32([]byte{kind}, uint32(len(payload))), payload...)
	var rights []byte
	if len(files) > 0 {
		fds := make([]int, len(files))
		for i, file := range files {
			fds[i] = Descriptor(file)
		}
		rights = syscall.UnixRights(fds...)
	}
	c.sending.Lock()
	defer c.sending.Unlock()
	n, _, err := c.WriteMsgUnix(data, rights, nil)
	if err == nil && n < len(data) {
		_, err = c.Write(data[n:])
	}
	return err
}

// Descriptor is file.Fd without its side effect: a stream shared with the
// caller stays blocking or not, as it was.
func Descriptor(file *os.File) int {
	fd := -1
	if raw, err := file.SyscallConn(); err == nil {
		_ = raw.Control(func(own uintptr) { fd = int(own) })
	}
	return fd
}

// Message is what Receive returns. The receiver closes Files.
type Message struct {
	*Reader
	Kind  byte
	Files []*os.File
}

// Close closes the message's descriptors.
func (m Message) Close() {
	for _, file := range m.Files {
		_ = file.Close()
	}
}

// Receive reads one message.
func (c *Conn) Receive() (Message, error) {
	var header [5]byte
	control := make([]byte, syscall.CmsgSpace(4*maxDescriptors))
	n, controlSize, _, _, err := c.ReadMsgUnix(header[:], control)
	if err != nil {
		return Message{}, err
	}
	message := Message{Kind: header[0], Files: receivedFiles(control[:controlSize])}
	var payload []byte
	if _, err = io.ReadFull(c, header[n:]); err == nil {
		if size := int(binary.LittleEndian.Uint32(header[1:])); size > c.Limit {
			err = fmt.Errorf("a message of %d bytes is over the limit of %d", size, c.Limit)
		} else {
			payload = make([]byte, size)
			_, err = io.ReadFull(c, payload)
		}
	}
	if err != nil {
		message.Close()
		return Message{}, err
	}
	message.Reader = NewReader(payload)
	return message, nil
}

func receivedFiles(control []byte) []*os.File {
	var files []*os.File
	messages, _ := syscall.ParseSocketControlMessage(control)
	for i := range messages {
		fds, _ := syscall.ParseUnixRights(&messages[i])
		for _, fd := range fds {
			files = append(files, os.NewFile(uintptr(fd), "received descriptor"))
		}
	}
	return files
}
