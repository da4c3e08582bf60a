// Package sockets gives a sandbox that has no network namespace a loopback of
// its own. A Supervisor answers the calls on sockets that the seccomp guard hands
// over. It makes every socket, and binds and connects it on the command's behalf,
// with its own copy of the address.
//
//   - A TCP server listens at a port that the kernel picks, and the sandbox sees the
//     port that it asked for. So its ports collide with nobody else's. The kernel
//     drops every segment for it that lacks the sandbox's signature.
//   - Any other TCP connection is judged by [Outside], which gets the other end.
//   - A datagram socket is one end of a pair of sequenced-packet sockets, which can
//     send to nothing but the other end. The supervisor carries each datagram from
//     there. A real UDP socket could be sent from to any address, by a thread that
//     swaps it in after the supervisor has looked.
//   - An abstract Unix name stands for a socket in a private directory.
//
// bind, connect and listen never continue in the kernel. The other calls do when
// they are not on a socket that needs translating, and a race there gains nothing.
package sockets
