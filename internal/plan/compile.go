package plan

import (
	"path/filepath"
	"slices"
	"strings"

	"github.com/escrow/escrow/internal/host"
	"github.com/escrow/escrow/internal/policy"
	"github.com/escrow/escrow/internal/tree"
)

// The isolations that a Plan can be for.
const (
	Namespaces = host.Namespaces
	Landlock   = host.Landlock
)

// The first Landlock ABIs that govern each thing.
const (
	TruncateABI = 3
	PortsABI    = 4 // TCP
	ScopesABI   = 6 // signals and abstract sockets
	SocketsABI  = 9 // pathname sockets
)

// What can lie at a path, besides a mount of the Plan.
const (
	hostTree MountKind = ""      // the host's own, read-only
	fresh    MountKind = "fresh" // the sandbox's own, where the host's files are absent
)

// scope is what the walls built so far make of a path and all below it.
type scope struct {
	path   string
	top    MountKind // the uppermost mount
	mount  string    // where that mount is
	access Access    // Landlock grants add up on the way down
}

// compiler goes through the points from the root down, and adds a mount or a
// grant wherever the policy's verdict differs from what is inherited.
type compiler struct {
	policy *policy.Policy
	plan   *Plan
	above  []scope
	lent   map[string]loan
	pinned map[string]bool
	gaps   gaps
	hidden []Hidden
}

// loan is what a directory must provide to a path in it that cannot have a
// Stage of its own, being a single file or missing.
type loan struct {
	rule    string
	missing []string
}

// Compile works out the walls for f.Policy on h, and reports what they enforce.
// It does no I/O, and equal findings give equal results.
func Compile(f *Findings, h host.Host) (*Plan, Report) {
	c := &compiler{
		policy: f.Policy,
		plan:   &Plan{Isolation: Namespaces, LandlockABI: h.LandlockABI, Mounts: []Mount{}, Grants: []Grant{}},
		above:  []scope{{path: "/", top: hostTree, mount: "/"}},
		lent:   map[string]loan{},
		pinned: map[string]bool{},
	}
	points := slices.Concat(f.Points, c.borrowParents(f), []Point{
		{"/", IsDir}, {"/dev", IsDir}, {"/dev/shm", IsDir}, {"/proc", IsDir}, {"/run", IsDir}, {f.Policy.Root, IsDir},
	})
	foreign := make(map[string]bool, len(f.ForeignDirs))
	for _, dir := range f.ForeignDirs {
		foreign[dir] = true
		points = append(points, Point{dir, IsDir})
	}
	for _, point := range inTreeOrder(points) {
		here := c.enter(point)
		if here.top != Stage {
			continue
		}
		if foreign[point.Path] && here.mount != point.Path {
			c.plan.ForeignDirs = append(c.plan.ForeignDirs, point.Path)
		}
		if point.Path == f.Policy.Root {
			c.plan.ForeignFiles = f.ForeignFiles
		}
	}
	// Pins were added after the points that they precede.
	slices.SortStableFunc(c.plan.Mounts, func(a, b Mount) int { return tree.Compare(a.Path, b.Path) })
	if h.OS == "darwin" {
		return c.forSeatbelt()
	} else if h.Isolation == Landlock {
		return c.withoutMounts(f, h)
	}
	return c.plan, c.report(f)
}

// borrowParents records the loans and returns the directories that make them.
func (c *compiler) borrowParents(f *Findings) []Point {
	var parents []Point
	borrow := func(dir, rule string, missing ...string) {
		l, known := c.lent[dir]
		if !known || rule < l.rule {
			l.rule = rule
		}
		l.missing = append(l.missing, missing...)
		c.lent[dir] = l
		parents = append(parents, Point{dir, IsDir})
	}
	for _, point := range f.Points {
		if point.Has(Granted) && !point.Has(IsDir|IsDevice|IsSocket) && !isSandboxOwn(point.Path) {
			if write := c.policy.Decide(policy.OpWrite, point.Target()); write.Decision == policy.Staged {
				borrow(filepath.Dir(point.Path), write.Rule)
			}
		}
	}
	for _, missing := range f.Missing {
		write := c.policy.Decide(policy.OpWrite, policy.Target{Path: missing.Path, Dir: true})
		if write.Decision != policy.Denied && write.Verb != policy.VerbModify && !tree.Within(missing.Path, "/dev") && !tree.Within(missing.Path, "/proc") {
			borrow(missing.Parent, write.Rule, missing.Path)
		}
	}
	return parents
}

// enter builds the walls at point and returns its scope.
func (c *compiler) enter(point Point) scope {
	for !tree.Within(point.Path, c.above[len(c.above)-1].path) {
		c.above = c.above[:len(c.above)-1]
	}
	here := c.above[len(c.above)-1]
	if here.top == Mask {
		return here
	}
	here.path = point.Path
	c.build(point, &here)
	if point.Has(IsDir) {
		c.above = append(c.above, here)
	}
	return here
}

func (c *compiler) build(point Point, here *scope) {
	read := c.policy.Decide(policy.OpRead, point.Target())
	write := c.policy.Decide(policy.OpWrite, point.Target())
	var connect policy.Verdict
	if point.Has(IsSocket) {
		connect = c.policy.Decide(policy.OpConnect, point.Target())
	}
	if point.Has(BehindProtectedLink) && write.Decision == policy.Allowed {
		write = policy.Verdict{Decision: policy.Denied, Verb: policy.VerbProtect, Rule: "the target of a protected link"}
	}
	_, lends := c.lent[point.Path]
	switch {
	case isFreshMount(point.Path) && (point.Path != "/dev/shm" || write.Verb != policy.VerbPassthrough):
		if read.Verb == policy.VerbDeny {
			c.gaps.sandboxOwn = append(c.gaps.sandboxOwn, point.Path)
		}
		here.top, here.mount = fresh, point.Path
	case here.top == fresh && isSandboxOwn(point.Path):
		if read.Verb == policy.VerbDeny || write.Verb == policy.VerbProtect {
			c.gaps.sandboxOwn = append(c.gaps.sandboxOwn, point.Path)
		}
	case read.Verb == policy.VerbDeny && point.Has(OnTheWay):
		c.passOver(point, read, here)
	case read.Verb == policy.VerbDeny:
		c.hide(point, read, here)
	case point.Has(Unsearched):
		c.hide(point, policy.Verdict{Rule: unsearchedRule}, here)
	case connect.Decision == policy.Allowed:
		c.mount(Socket, point, connect.Rule, here)
		c.grant(point, Connect, here)
	case point.Has(Listening):
		if c.plan.LandlockABI < SocketsABI && here.top != fresh && here.top != Stage {
			c.mount(Mask, point, hostSocketRule, here)
		}
	case here.top == fresh && !point.Has(Granted) && !lends:
	default:
		c.open(point, read, write, here)
	}
}

const (
	unsearchedRule = "cannot be listed, so may hold denied files"
	hostSocketRule = "a socket of the host"
)

func isFreshMount(path string) bool {
	return path == "/dev" || path == "/dev/shm" || path == "/proc" || path == "/run"
}

// OwnRule stands for the rule of a path that every sandbox has, whatever its policy.
const OwnRule = "the sandbox's own"

// IsOwnDevice reports whether path is a device that every sandbox can read and write.
func IsOwnDevice(path string) bool {
	switch path {
	case "/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom", "/dev/tty", "/dev/ptmx":
		return true
	}
	return false
}

// isSandboxOwn reports whether the sandbox has a file of its own at path.
func isSandboxOwn(path string) bool {
	return IsOwnDevice(path) || tree.Within(path, "/proc") || tree.Within(path, "/dev/pts")
}

func (c *compiler) hide(point Point, verdict policy.Verdict, here *scope) {
	if tree.Within(point.Path, c.policy.Root) {
		c.hidden = append(c.hidden, Hidden{point, verdict})
	}
	if point.Has(Tracked) {
		c.gaps.tracked = append(c.gaps.tracked, point.Path)
	}
	if point.Has(HardLinked) {
		c.gaps.hardLinked = append(c.gaps.hardLinked, point.Path)
	}
	if here.top == fresh {
		here.top = Mask // Nothing is there, and nothing may be put below it.
		return
	}
	c.restrict(Mask, point, verdict.Rule, here)
}

// passOver builds the walls at a denied directory that leads to a grant.
func (c *compiler) passOver(point Point, read policy.Verdict, here *scope) {
	switch l, lends := c.lent[point.Path]; {
	case lends:
		if here.top != Stage {
			c.restrict(Stage, point, l.rule, here)
		}
		c.grant(point, c.lend(point, l, 0, here), here)
	case here.top == Pass:
		c.restrict(Protect, point, read.Rule, here)
	}
}

// open builds the walls at a point that is not denied outright.
func (c *compiler) open(point Point, read, write policy.Verdict, here *scope) {
	var access Access
	if read.Decision != policy.Denied {
		access |= Read
	}
	if c.policy.Decide(policy.OpExec, point.Target()).Decision != policy.Denied {
		access |= Execute
	}
	if point.Has(Loader) {
		access |= Read | Execute
	}
	switch {
	case write.Verb == policy.VerbProtect && (here.top == Stage || here.top == Pass):
		c.restrict(Protect, point, write.Rule, here)
	case write.Decision != policy.Denied:
		access |= c.openForWriting(point, write, here)
	}
	if l, ok := c.lent[point.Path]; ok {
		access |= c.lend(point, l, access, here)
	}
	if here.top == fresh && access&Read != 0 && point.Has(Granted) && !point.Has(IsSocket) {
		kind := Share
		if tree.Within(point.Path, "/dev") && !tree.Within(point.Path, "/dev/shm") {
			kind = Device
		}
		c.mount(kind, point, read.Rule, here)
	}
	if here.top != fresh {
		c.grant(point, access, here)
	}
}

// openForWriting mounts what write calls for, and returns the rights to grant.
func (c *compiler) openForWriting(point Point, write policy.Verdict, here *scope) Access {
	access := Modify
	switch {
	case point.Has(IsSocket):
		return 0
	case point.Has(IsDevice) || tree.Within(point.Path, "/dev") && !tree.Within(point.Path, "/dev/shm"):
		if write.Verb != policy.VerbPassthrough {
			return 0 // A write to a device cannot be held back.
		}
		if here.top != Device {
			c.mount(Device, point, write.Rule, here)
		}
		return Modify | Control
	case !point.Has(IsDir):
	case write.Verb != policy.VerbModify:
		access |= Create
	case here.access&Create != 0:
		c.gaps.modifyCreates = append(c.gaps.modifyCreates, point.Path)
	}
	switch {
	case write.Decision == policy.Allowed && here.top == Pass:
	case write.Decision == policy.Allowed && here.top == Stage && write.Verb == policy.VerbPassthrough && (!point.Has(IsDir) || c.policy.SortsFiles(point.Path)):
		// A bind mount could not be replaced by rename, so the file is staged and copied out.
		// So are the files of a directory in which some that do not exist yet must be held back.
	case write.Decision == policy.Allowed:
		c.mount(Pass, point, write.Rule, here)
	case here.top == Stage:
	case point.Has(IsDir):
		c.restrict(Stage, point, write.Rule, here)
	case here.top == Pass:
		c.gaps.frozen = append(c.gaps.frozen, point.Path)
		c.restrict(Protect, point, write.Rule, here)
	}
	return access
}

// lend stages a directory for the sake of paths in it, and returns the rights
// that the missing ones need beyond those it has.
func (c *compiler) lend(point Point, l loan, access Access, here *scope) Access {
	if here.top == hostTree || here.top == fresh || here.top == Share {
		c.mount(Stage, point, l.rule, here)
	}
	var extra Access
	for _, path := range l.missing {
		write := c.policy.Decide(policy.OpWrite, policy.Target{Path: path, Dir: true})
		switch {
		case here.top == Pass && write.Decision == policy.Staged:
			c.gaps.unstaged = append(c.gaps.unstaged, path)
		case here.top == Stage && write.Decision == policy.Allowed && write.Verb != policy.VerbPassthrough:
			c.gaps.heldBack = append(c.gaps.heldBack, path)
		}
		if here.top == Stage && (here.access|access)&Create == 0 {
			// Landlock cannot name what does not exist. Read is never lent: it would expose the siblings.
			extra = Modify | Create
			c.plan.Lent = append(c.plan.Lent, Missing{path, point.Path})
		}
	}
	return extra
}

// restrict adds a mount that holds back what the one below it would allow.
// Below a Pass the directories on the way are pinned: renaming one would carry
// the mount off, and leave its path free on the host.
func (c *compiler) restrict(kind MountKind, point Point, rule string, here *scope) {
	if here.top == Pass {
		for dir := filepath.Dir(point.Path); dir != here.mount && !c.pinned[dir]; dir = filepath.Dir(dir) {
			c.pinned[dir] = true
			c.plan.Mounts = append(c.plan.Mounts, Mount{Kind: Pin, Path: dir, Dir: true, Rule: rule})
		}
	}
	c.mount(kind, point, rule, here)
}

func (c *compiler) mount(kind MountKind, point Point, rule string, here *scope) {
	c.plan.Mounts = append(c.plan.Mounts, Mount{Kind: kind, Path: point.Path, Dir: point.Has(IsDir), Rule: rule})
	here.top, here.mount = kind, point.Path
}

func (c *compiler) grant(point Point, access Access, here *scope) {
	if access&^here.access != 0 {
		c.plan.Grants = append(c.plan.Grants, Grant{Path: point.Path, Access: access})
		here.access |= access
	}
}

// String spells a set of rights, as in "read,execute".
func (a Access) String() string {
	var names []string
	for i, name := range []string{"read", "modify", "create", "execute", "connect", "control", "list"} {
		if a&(1<<i) != 0 {
			names = append(names, name)
		}
	}
	return strings.Join(names, ",")
}
