package seccomp

// The operations on sockets.
const (
	MakeSocket = socketOperations + iota
	MakeSocketPair
	Connect
	Bind
	Listen
	GetSocketName
	GetPeerName
	SendTo
	SendMessage
	SendMessages
	ReceiveFrom
	ReceiveMessage
	ReceiveMessages
	SetSocketOption
	GetSocketOption
	GetInterfaceAddress // an ioctl that only an IPv4 socket knows
)

var socketRules = [...]guardRule{
	// TCP Fast Open connects without connect.
	{name: "sendto", numbers: numbers{44, 369, 206, 290}, argTest: testSendTo, operation: SendTo, refusal: eopnotsupp},
	{name: "sendmsg", numbers: numbers{46, 370, 211, 296}, argTest: testFastOpen2, operation: SendMessage, refusal: eopnotsupp},
	{name: "sendmmsg", numbers: numbers{307, 345, 269, 374}, argTest: testFastOpen3, operation: SendMessages, refusal: eopnotsupp},
	{name: "recvfrom", numbers: numbers{45, 371, 207, 292}, need: needSupervisor, argTest: testReceiveFrom, operation: ReceiveFrom},
	{name: "recvmsg", numbers: numbers{47, 372, 212, 297}, need: needSupervisor, operation: ReceiveMessage},
	{name: "recvmmsg", numbers: numbers{299, 337, 243, 365}, need: needSupervisor, operation: ReceiveMessages},
	{name: "socket", numbers: numbers{41, 359, 198, 281}, argTest: testSocket, operation: MakeSocket, refusal: eacces},
	{name: "socketpair", numbers: numbers{53, 360, 199, 288}, argTest: testSocketpair, operation: MakeSocketPair, refusal: eacces},
	{name: "connect", numbers: numbers{42, 362, 203, 283}, need: needSupervisor, operation: Connect},
	{name: "bind", numbers: numbers{49, 361, 200, 282}, need: needSupervisor, operation: Bind},
	{name: "listen", numbers: numbers{50, 363, 201, 284}, operation: Listen, refusal: eacces},
	{name: "getsockname", numbers: numbers{51, 367, 204, 286}, need: needSupervisor, operation: GetSocketName},
	{name: "getpeername", numbers: numbers{52, 368, 205, 287}, need: needSupervisor, operation: GetPeerName},
	{name: "setsockopt", numbers: numbers{54, 366, 208, 294}, need: needSupervisor, argTest: testOption, operation: SetSocketOption, refusal: eperm},
	{name: "getsockopt", numbers: numbers{55, 365, 209, 295}, need: needSupervisor, argTest: testOption, operation: GetSocketOption, refusal: eperm},
	{name: "socketcall", numbers: numbers{absent, 102, absent, absent}, refusal: enosys},
}

const (
	levelIP, levelSocket, levelIPv6                           = 0, 1, 41
	optionType, optionReusePort, optionProtocol, optionDomain = 3, 15, 38, 39
	optionPeerCredentials                                     = 17
	optionSignature, optionSignatureRange                     = 14, 32 // TCP_MD5SIG, TCP_MD5SIG_EXT

	interfaceAddress, interfacePeer, interfaceBroadcast, interfaceNetmask = 0x8915, 0x8917, 0x8919, 0x891b // SIOCGIFADDR and its kin
)

// operationFor tells apart the two subjects that share the rule for ioctl. request is the call's second argument.
func (r *guardRule) operationFor(request uint32) Operation {
	if r.argTest == testIoctl && request >= interfaceAddress && request <= interfaceNetmask {
		return GetInterfaceAddress
	}
	return r.operation
}

func (a *guardAssembler) testSocketCall(test argTest, caught, passed, refused label) label {
	served := a.either(a.Supervised, caught, passed)
	switch test {
	case testSocket:
		return a.testSocket(served, passed, refused)
	case testSocketpair: // a pair of datagram sockets can send to any path that Landlock does not guard
		return a.masked(1, sockTypeMask, a.oneOf(passed, a.either(a.Unix, passed, caught), sockStream, sockSeqPacket))
	case testOption:
		identity := a.load(lowHalf(2), a.oneOf(caught, passed, optionType, optionReusePort, optionPeerCredentials, optionProtocol, optionDomain))
		signature := a.load(lowHalf(2), a.oneOf(refused, passed, optionSignature, optionSignatureRange))
		return a.load(lowHalf(1), a.oneOf(identity, a.oneOf(signature, a.oneOf(caught, passed, levelIP, levelIPv6, protoUDP), protoTCP), levelSocket))
	case testReceiveFrom:
		return a.testHasAddress(served, passed)
	case testSendTo:
		return a.testFastOpen(3, refused, a.testHasAddress(served, passed))
	default:
		return a.testFastOpen(2+uint32(test-testFastOpen2), refused, served)
	}
}

func (a *guardAssembler) testFastOpen(arg uint32, refused, next label) label {
	return a.load(lowHalf(arg), a.branch(opAnyBit, msgFastOpen, refused, next))
}

// testHasAddress passes send and recv, which are sendto and recvfrom with a null address.
func (a *guardAssembler) testHasAddress(caught, passed label) label {
	return a.load(lowHalf(4), a.oneOf(a.load(highHalf(4), a.oneOf(passed, caught, 0)), caught, 0))
}

// testSocket lets through only the kinds of socket whose every way out is watched.
func (a *guardAssembler) testSocket(made, passed, refused label) label {
	madeIf := func(allowed bool) label { return a.either(allowed || a.Supervised, made, refused) }
	unknown := a.answer(eprotonosupport)
	tcp := a.load(lowHalf(2), a.oneOf(madeIf(a.TCP), unknown, 0, protoTCP))
	udp := a.load(lowHalf(2), a.oneOf(madeIf(a.UDP), refused, 0, protoUDP))
	inet := a.masked(1, sockTypeMask, a.oneOf(tcp, a.oneOf(udp, refused, sockDatagram), sockStream))
	netlink := a.load(lowHalf(2), a.oneOf(made, unknown, netlinkRoute, netlinkDiag))
	// The rest of the filter refuses every other family.
	return a.load(lowHalf(0), a.oneOf(inet, a.oneOf(madeIf(a.Unix), a.oneOf(netlink, passed, afNetlink), afUnix), afInet, afInet6))
}
