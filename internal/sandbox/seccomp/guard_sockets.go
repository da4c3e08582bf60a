package seccomp

// The operations on sockets.
const (
	MakeSocket = socketOperations + iota
	Connect
	Bind
)

var socketRules = [...]guardRule{
	// TCP Fast Open connects without connect.
	{name: "sendto", numbers: numbers{44, 369, 206, 290}, argTest: testFastOpen3, refusal: eopnotsupp},
	{name: "sendmsg", numbers: numbers{46, 370, 211, 296}, argTest: testFastOpen2, refusal: eopnotsupp},
	{name: "sendmmsg", numbers: numbers{307, 345, 269, 374}, argTest: testFastOpen3, refusal: eopnotsupp},
	{name: "socket", numbers: numbers{41, 359, 198, 281}, argTest: testSocket, operation: MakeSocket, refusal: eacces},
	{name: "socketpair", numbers: numbers{53, 360, 199, 288}, argTest: testSocketpair, refusal: eacces},
	{name: "connect", numbers: numbers{42, 362, 203, 283}, need: needSupervisor, operation: Connect},
	{name: "bind", numbers: numbers{49, 361, 200, 282}, need: needSupervisor, operation: Bind},
	{name: "listen", numbers: numbers{50, 363, 201, 284}, need: needNoSupervisor, refusal: eacces},
	{name: "socketcall", numbers: numbers{absent, 102, absent, absent}, refusal: enosys},
}

// testSocket lets through only the kinds of socket whose every way out is watched.
func (a *guardAssembler) testSocket(made, passed, refused label) label {
	unknown := a.answer(eprotonosupport)
	tcp := a.load(lowHalf(2), a.oneOf(a.either(a.TCP, made, refused), unknown, 0, protoTCP))
	udp := a.load(lowHalf(2), a.oneOf(a.either(a.UDP, made, refused), refused, 0, protoUDP))
	inet := a.masked(1, sockTypeMask, a.oneOf(tcp, a.oneOf(udp, refused, sockDatagram), sockStream))
	local := a.masked(1, sockTypeMask, a.oneOf(a.either(a.UnixStreams, made, refused), a.either(a.UnixDatagrams, made, refused), sockStream, sockSeqPacket))
	netlink := a.load(lowHalf(2), a.oneOf(passed, unknown, netlinkRoute, netlinkDiag))
	// The rest of the filter refuses every other family.
	return a.load(lowHalf(0), a.oneOf(inet, a.oneOf(local, a.oneOf(netlink, passed, afNetlink), afUnix), afInet, afInet6))
}
