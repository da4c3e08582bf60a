package sockets

import (
	"encoding/binary"

	"golang.org/x/sys/unix"
)

// A message says where in the caller's memory a datagram and its address are, or are to go.
type message struct {
	header      uint64 // the msghdr, if the call has one
	name        uint64
	nameSize    int    // of an address to send to
	nameSizePtr uint64 // of an address to receive
	parts       []span
	hasControl  bool
}

type span struct{ start, size uint64 }

// The fields of a msghdr, and the one that a mmsghdr adds. Each takes the room of a pointer.
const (
	fieldName = iota
	fieldNameSize
	fieldParts
	fieldPartCount
	fieldControl
	fieldControlSize
	fieldFlags
	fieldTransferred
	fieldCount
)

// mostParts is the kernel's limit on the parts of a message, and on the messages of a call.
const mostParts = 1024

// room returns the size of the parts, or more than any datagram has.
func (m message) room() (total int) {
	for _, part := range m.parts {
		total += int(min(part.size, largestDatagram+1))
	}
	return total
}

// plainMessage returns the arguments of sendto or recvfrom.
func (c call) plainMessage() message {
	return message{name: c.Address(4), nameSize: c.Int(5), nameSizePtr: c.Address(5), parts: []span{{c.Address(1), c.Address(2)}}}
}

func (c call) field(header uint64, index int) uint64 { return header + uint64(index*c.PointerSize()) }

func (c call) readWords(pointer uint64, count int) ([]uint64, error) {
	size := c.PointerSize()
	raw, words := make([]byte, count*size), make([]uint64, count)
	err := c.Read(pointer, raw)
	for i := range words {
		var word [8]byte
		copy(word[:], raw[i*size:][:size])
		words[i] = binary.LittleEndian.Uint64(word[:])
	}
	return words, err
}

// withMessage reads a msghdr and passes it to transfer.
func (c call) withMessage(header uint64, transfer func(message) (int, error)) (int, error) {
	fields, err := c.readWords(header, fieldFlags)
	if err != nil {
		return 0, err
	} else if fields[fieldPartCount] > mostParts {
		return 0, unix.EMSGSIZE
	}
	m := message{
		header: header, name: fields[fieldName], nameSize: int(int32(fields[fieldNameSize])), nameSizePtr: c.field(header, fieldNameSize),
		hasControl: fields[fieldControlSize] != 0,
	}
	parts, err := c.readWords(fields[fieldParts], 2*int(fields[fieldPartCount]))
	if err != nil {
		return 0, err
	}
	for ; len(parts) > 0; parts = parts[2:] {
		m.parts = append(m.parts, span{parts[0], parts[1]})
	}
	return transfer(m)
}

// eachMessage passes the messages of sendmmsg or recvmmsg to transfer, and returns how many it took. Only the first can fail the call.
func (c call) eachMessage(transfer func(m message, index int) (int, error)) (int, error) {
	count := int(min(uint32(c.Int(2)), mostParts))
	for i := range count {
		header := c.field(c.Address(1), i*fieldCount)
		size, err := c.withMessage(header, func(m message) (int, error) { return transfer(m, i) })
		if err == nil {
			err = c.writeInt(c.field(header, fieldTransferred), size)
		}
		if err != nil && i == 0 {
			return 0, err
		} else if err != nil {
			return i, nil
		}
	}
	return count, nil
}

// gather copies a datagram from the caller.
func (c call) gather(m message) ([]byte, error) {
	if m.room() > largestDatagram {
		return nil, unix.EMSGSIZE
	}
	data := make([]byte, m.room())
	rest := data
	for _, part := range m.parts {
		if err := c.Read(part.start, rest[:part.size]); err != nil {
			return nil, err
		}
		rest = rest[part.size:]
	}
	return data, nil
}

// scatter gives the caller a datagram, its sender and the flags.
func (c call) scatter(m message, got received) error {
	rest := got.data
	for _, part := range m.parts {
		size := min(part.size, uint64(len(rest)))
		if err := c.Write(part.start, rest[:size]); err != nil {
			return err
		}
		rest = rest[size:]
	}
	if m.name != 0 {
		if err := c.writeAddress(got.sender, m.name, m.nameSizePtr); err != nil {
			return err
		}
	}
	if m.header == 0 {
		return nil
	}
	flags := 0
	if len(got.data) < got.size {
		flags = unix.MSG_TRUNC
	}
	// There is no ancillary data, and its size comes just before the flags.
	return c.Write(c.field(m.header, fieldControlSize), append(make([]byte, c.PointerSize()), intBytes(flags)...))
}
