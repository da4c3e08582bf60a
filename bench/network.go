package main

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"slices"
	"strconv"
	"time"

	"github.com/escrow/escrow/internal/text"
)

const (
	helperNetClient = "net-client"

	mockName = "mock.test"
	mockIP   = "203.0.113.10"
	mockPort = ":8080"
)

func benchNetwork(u *user) error {
	listener, err := net.Listen("tcp", mockIP+mockPort)
	if err != nil {
		return err
	}
	go serveMock(listener)

	relayed := []string{"escrow", "run", "--allow-host", mockName + mockPort, "--"}
	both := func(work string, size int) (contenders []contender) {
		for i, prefix := range [][]string{nil, relayed} {
			contenders = append(contenders, contender{[]string{"direct", "escrow"}[i], func() (time.Duration, error) {
				result, err := u.run(slices.Concat(prefix, []string{u.self, helperNetClient, work, strconv.Itoa(size)})...)
				if err != nil {
					return 0, err
				}
				return time.ParseDuration(result.stdout)
			}})
		}
		return contenders
	}
	bulk := scaled(2_000_000_000)
	return errors.Join(
		compare("Download "+text.Size(int64(bulk))+" over loopback", 9, both("download", bulk)...),
		// Many more would fill the range of ports with closed connections, and measure that.
		compare("Connect, exchange a byte and close", 15, both("connect", scaled(200))...),
		holdConnections(u, relayed, scaled(2000)),
		compare("Start true", 300,
			contender{"no network", u.timed("escrow", "run", "--", "true")},
			contender{"one host allowed", u.timed(append(relayed, "true")...)}),
	)
}

// serveMock answers each line, a number, with that many bytes.
func serveMock(listener net.Listener) {
	zeros := make([]byte, 256<<10)
	for {
		conn, err := listener.Accept()
		if err != nil {
			return
		}
		go func() {
			defer conn.Close()
			for lines := bufio.NewScanner(conn); lines.Scan(); {
				for left, _ := strconv.Atoi(lines.Text()); left > 0; left -= len(zeros) {
					if _, err := conn.Write(zeros[:min(left, len(zeros))]); err != nil {
						return
					}
				}
			}
		}()
	}
}

// netClient prints the time of one download, or the mean of many connections.
func netClient(args []string) error {
	size, err := strconv.Atoi(args[1])
	if err != nil {
		return err
	}
	server, err := net.ResolveTCPAddr("tcp", mockName+mockPort)
	if err != nil {
		return err
	}
	connections, bytes := size, 1
	if args[0] == "download" {
		connections, bytes = 1, size
	}
	var held []net.Conn
	buffer, start := make([]byte, 256<<10), time.Now()
	for range connections {
		conn, err := net.DialTCP("tcp", nil, server)
		if err != nil {
			return err
		}
		_, err = fmt.Fprintln(conn, bytes)
		for left := bytes; left > 0 && err == nil; {
			var n int
			n, err = conn.Read(buffer)
			left -= n
		}
		if err != nil {
			return err
		}
		if args[0] == "hold" {
			held = append(held, conn)
		} else {
			conn.Close()
		}
	}
	fmt.Println(time.Since(start) / time.Duration(connections))
	_, err = io.Copy(io.Discard, os.Stdin)
	for _, conn := range held {
		conn.Close()
	}
	return err
}

func holdConnections(u *user, relayed []string, connections int) error {
	table := newTable("Memory of escrow's processes", "\tresident")
	for _, count := range []int{1, connections} {
		var resident int64
		err := u.during(slices.Concat(relayed, []string{u.self, helperNetClient, "hold", strconv.Itoa(count)}), func(pid int) error {
			resident = usageOf(pid).resident
			return nil
		})
		if err != nil {
			return fmt.Errorf("hold %d connections: %w", count, err)
		}
		fmt.Fprintf(table, "%s open\t%s\n", text.Count(count, "connection"), text.Size(resident))
	}
	return table.Flush()
}
