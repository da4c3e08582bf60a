package witness

import (
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/escrow/escrow/internal/host"
)

// From linux/audit.h.
const (
	auditLandlockAccess = 1423
	auditLandlockDomain = 1424
)

// auditABI is the first Landlock ABI that writes audit records.
const auditABI = 7

// watchDenials listens to the kernel's audit records, and changes no setting
// to get them. collect must be called while the sandbox still exists.
func watchDenials(h host.Host) (collect func() DenyLog) {
	fd, err := subscribe(h)
	return func() DenyLog {
		if err != nil {
			return noDenyLog(err.Error())
		}
		defer unix.Close(fd)
		records, lost := drain(fd)
		log := DenyLog{
			Available: true, Source: "audit", Records: denialsOf(records, isOwnChild),
			Reason: "only Landlock records what it refuses, and the kernel drops records when they come too fast",
		}
		if lost {
			log.Reason += "; some were dropped"
		}
		return log
	}
}

func subscribe(h host.Host) (int, error) {
	if h.LandlockABI < auditABI {
		return -1, fmt.Errorf("denials are recorded from Landlock ABI %d (Linux 6.15) on, and this kernel has ABI %d", auditABI, h.LandlockABI)
	}
	fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_RAW|unix.SOCK_CLOEXEC, unix.NETLINK_AUDIT)
	if err != nil {
		return -1, fmt.Errorf("the kernel's audit records are out of reach: %w", err)
	}
	if err = unix.Bind(fd, &unix.SockaddrNetlink{Family: unix.AF_NETLINK, Groups: unix.AUDIT_NLGRP_READLOG}); err != nil {
		err = fmt.Errorf("reading the kernel's audit records needs CAP_AUDIT_READ: %w", err)
	} else {
		err = checkAuditing(fd)
	}
	if err != nil {
		_ = unix.Close(fd)
		return -1, err
	}
	_ = unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_RCVBUFFORCE, 32<<20) // drain notices if it is too small
	return fd, nil
}

// checkAuditing fails unless the kernel's auditing is on. With it off, an empty log would look like no denials.
func checkAuditing(fd int) error {
	order := binary.NativeEndian
	request := make([]byte, unix.NLMSG_HDRLEN)
	order.PutUint32(request, unix.NLMSG_HDRLEN)
	order.PutUint16(request[4:], unix.AUDIT_GET)
	order.PutUint16(request[6:], unix.NLM_F_REQUEST)
	err := errors.Join(
		unix.SetsockoptTimeval(fd, unix.SOL_SOCKET, unix.SO_RCVTIMEO, &unix.Timeval{Usec: 200_000}),
		unix.Sendto(fd, request, 0, &unix.SockaddrNetlink{Family: unix.AF_NETLINK}))
	for err == nil {
		var reply auditRecord
		reply, err = receive(fd)
		switch {
		case reply.kind == unix.NLMSG_ERROR:
			return errors.New("asking whether the kernel audits needs CAP_AUDIT_CONTROL")
		case reply.kind != unix.AUDIT_GET || len(reply.body) < 8:
		case order.Uint32([]byte(reply.body[4:8])) == 0:
			return errors.New("the kernel's auditing is off; `auditctl -e 1` turns it on")
		default:
			return nil
		}
	}
	return fmt.Errorf("the kernel does not say whether it audits: %w", err)
}

type auditRecord struct {
	kind uint16
	body string
}

func receive(fd int) (auditRecord, error) {
	var message [9000]byte
	size, err := unix.Read(fd, message[:])
	if errors.Is(err, unix.EINTR) {
		return auditRecord{}, nil
	} else if err != nil || size < unix.NLMSG_HDRLEN {
		return auditRecord{}, err
	}
	return auditRecord{binary.NativeEndian.Uint16(message[4:]), string(message[unix.NLMSG_HDRLEN:size])}, nil
}

// drain reads until no more records come, or up to a limit, since on a busy machine they never stop.
func drain(fd int) (records []auditRecord, lost bool) {
	for range 10 * MaxSteps {
		switch record, err := receive(fd); {
		case errors.Is(err, unix.ENOBUFS):
			lost = true
		case err != nil:
			return records, lost
		case record.kind == auditLandlockAccess || record.kind == auditLandlockDomain:
			records = append(records, record)
		}
	}
	return records, true
}

// denialsOf keeps the denials by those Landlock domains that one of our processes made.
func denialsOf(records []auditRecord, ours func(pid int) bool) []string {
	var domains []string
	for _, record := range records {
		if pid, err := strconv.Atoi(record.field("pid")); record.kind == auditLandlockDomain && err == nil && ours(pid) {
			domains = append(domains, record.field("domain"))
		}
	}
	denials := []string{}
	for _, record := range records {
		if record.kind == auditLandlockAccess && slices.Contains(domains, record.field("domain")) {
			denials = append(denials, strings.TrimRight(record.body, "\x00\n"))
		}
	}
	return denials
}

func (r auditRecord) field(name string) string {
	_, rest, _ := strings.Cut(r.body, " "+name+"=")
	value, _, _ := strings.Cut(rest, " ")
	return value
}

// isOwnChild recognises the keeper, which makes the worker's domain.
func isOwnChild(pid int) bool {
	status, _ := os.ReadFile("/proc/" + strconv.Itoa(pid) + "/status")
	return strings.Contains(string(status), "\nPPid:\t"+strconv.Itoa(os.Getpid())+"\n")
}
