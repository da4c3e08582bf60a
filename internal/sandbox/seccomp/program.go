package seccomp

import (
	"cmp"
	"fmt"
	"math"
	"slices"
)

// An instruction is classic BPF, laid out as the kernel's sock_filter.
type instruction struct {
	code            uint16
	ifTrue, ifFalse uint8
	k               uint32
}

const (
	opLoad    = 0x20
	opAnd     = 0x54
	opJump    = 0x05
	opEqual   = 0x15
	opAtLeast = 0x35
	opAnyBit  = 0x45
	opReturn  = 0x06
)

// Offsets into seccomp_data. Every convention here is little-endian.
const (
	offsetNumber = 0
	offsetArch   = 4
)

func lowHalf(arg uint32) uint32  { return 16 + 8*arg }
func highHalf(arg uint32) uint32 { return 20 + 8*arg }

// A label is an instruction's distance from the end of the program.
type label int

// An assembler writes a program from its last instruction to its first. BPF
// only jumps forward, so every target is known by the time it is needed.
type assembler struct {
	reversed []instruction
	traps    Traps
	// shared holds what the current convention has already emitted.
	shared map[outcome]label
	tooFar bool
}

// An outcome is what the filter does once it knows the syscall's number.
type outcome struct {
	action action
	check  check
}

// A span is a run of syscall numbers with one outcome. It ends at the next.
type span struct {
	first uint32
	outcome
}

// compile returns the filter for a machine of the given architecture.
//
// Only a call with a check has its arguments loaded. For the others the kernel
// works out the answer at installation and does not run the filter to allow them.
func compile(goarch string, traps Traps) ([]instruction, error) {
	machine := conventionsOf(goarch)
	if machine == nil {
		return nil, fmt.Errorf("no seccomp filter for the %s architecture", goarch)
	}
	a := assembler{reversed: make([]instruction, 0, 384), traps: traps}
	entries := make([]label, len(machine))
	for i, c := range slices.Backward(machine) {
		a.shared = make(map[outcome]label)
		entries[i] = a.load(offsetNumber, a.search(spansOf(c, traps)))
	}
	next := a.emit(instruction{code: opReturn, k: uint32(kill)})
	for i, c := range slices.Backward(machine) {
		next = a.branch(opEqual, conventions[c].auditArch, a.jump(entries[i]), next)
	}
	a.load(offsetArch, next)
	if a.tooFar {
		return nil, fmt.Errorf("the seccomp filter for %s has a branch longer than BPF allows", goarch)
	}
	slices.Reverse(a.reversed)
	return a.reversed, nil
}

func spansOf(c convention, traps Traps) []span {
	ruled := make([]span, 0, len(rules))
	for i := range rules {
		if r := &rules[i]; r.applies(c, traps) {
			ruled = append(ruled, span{uint32(r.numbers[c]), r.outcome(traps)})
		}
	}
	slices.SortFunc(ruled, func(a, b span) int { return cmp.Compare(a.first, b.first) })

	spans := append(make([]span, 0, 2*len(rules)), span{0, outcome{action: allow}})
	from := func(first uint32, o outcome) {
		if spans[len(spans)-1].first == first {
			spans = spans[:len(spans)-1]
		}
		if len(spans) == 0 || spans[len(spans)-1].outcome != o {
			spans = append(spans, span{first, o})
		}
	}
	for _, s := range ruled {
		from(s.first, s.outcome)
		from(s.first+1, outcome{action: allow})
	}
	from(lastKnown+1, outcome{action: enosys})
	if c == arm {
		from(armPrivateFirst, outcome{action: allow})
		from(armPrivateLast+1, outcome{action: enosys})
	}
	return spans
}

// search emits a binary search for the loaded syscall number.
func (a *assembler) search(spans []span) label {
	if len(spans) == 1 {
		return a.decide(spans[0].outcome)
	}
	middle := len(spans) / 2
	above := a.search(spans[middle:])
	below := a.search(spans[:middle])
	return a.branch(opAtLeast, spans[middle].first, above, below)
}

func (a *assembler) decide(o outcome) label {
	start, done := a.shared[o]
	if !done {
		start = a.emitOutcome(o)
		a.shared[o] = start
	}
	return start
}

// emitOutcome compares only the low half of an integer argument: the kernel
// ignores the rest, so bits set there must not get a call past the filter.
func (a *assembler) emitOutcome(o outcome) label {
	if o.check == always {
		return a.emit(instruction{code: opReturn, k: uint32(o.action)})
	}
	allowed, caught := a.decide(outcome{action: allow}), a.decide(outcome{action: o.action})
	switch o.check {
	case checkClone:
		return a.load(lowHalf(0), a.branch(opAnyBit, newNamespaces, caught, allowed))
	case checkUnshare:
		return a.load(lowHalf(0), a.branch(opAnyBit, math.MaxUint32&^harmlessUnshares, caught, allowed))
	case checkFamily:
		return a.load(lowHalf(0), a.oneOf(allowed, caught, afUnix, afInet, afInet6, afNetlink))
	case checkIoctl:
		return a.load(lowHalf(1), a.oneOf(caught, allowed, tiocsti, tioclinux))
	case checkAttach:
		return a.load(lowHalf(0), a.oneOf(caught, allowed, ptraceAttach, ptraceSeize))
	case checkSocketcall:
		others := allowed
		if a.traps&TrapConnect != 0 {
			others = a.oneOf(a.decide(outcome{action: notify}), allowed, socketcallConnect)
		}
		return a.load(lowHalf(0), a.oneOf(caught, others, socketcallSocket, socketcallSocketpair))
	case checkOpenFlags1:
		return a.load(lowHalf(1), a.ifOpensExisting(caught, allowed))
	case checkOpenFlags2:
		return a.load(lowHalf(2), a.ifOpensExisting(caught, allowed))
	case checkOpenChanges1:
		return a.load(lowHalf(1), a.branch(opAnyBit, openChanges, caught, allowed))
	case checkOpenChanges2:
		return a.load(lowHalf(2), a.branch(opAnyBit, openChanges, caught, allowed))
	case checkNamed2:
		return a.load(lowHalf(2), a.branch(opAnyBit, atEmptyPath, allowed, caught))
	case checkNamed3:
		return a.load(lowHalf(3), a.branch(opAnyBit, atEmptyPath, allowed, caught))
	default: // checkHasPath1
		high := a.load(highHalf(1), a.oneOf(allowed, caught, 0))
		return a.load(lowHalf(1), a.oneOf(high, caught, 0))
	}
}

// ifOpensExisting is opensExisting in BPF.
func (a *assembler) ifOpensExisting(yes, no label) label {
	a.branch(opEqual, openNewOnly, no, yes)
	next := a.emit(instruction{code: opAnd, k: openNewOnly})
	next = a.branch(opAnyBit, openNoContent, no, next)
	return a.branch(opAnyBit, openWrites, next, no)
}

// oneOf goes to yes if the loaded value is among values, and otherwise to no.
func (a *assembler) oneOf(yes, no label, values ...uint32) label {
	for _, value := range slices.Backward(values) {
		no = a.branch(opEqual, value, yes, no)
	}
	return no
}

func (a *assembler) load(offset uint32, next label) label {
	if a.distance(next) != 0 {
		a.jump(next)
	}
	return a.emit(instruction{code: opLoad, k: offset})
}

func (a *assembler) branch(code uint16, k uint32, yes, no label) label {
	ifTrue, ifFalse := a.distance(yes), a.distance(no)
	a.tooFar = a.tooFar || max(ifTrue, ifFalse) > math.MaxUint8
	return a.emit(instruction{code, uint8(ifTrue), uint8(ifFalse), k})
}

func (a *assembler) jump(to label) label {
	return a.emit(instruction{code: opJump, k: uint32(a.distance(to))})
}

// distance is how many instructions the next one emitted must skip to reach to.
func (a *assembler) distance(to label) int { return len(a.reversed) - int(to) }

func (a *assembler) emit(i instruction) label {
	a.reversed = append(a.reversed, i)
	return label(len(a.reversed))
}
