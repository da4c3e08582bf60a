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
	hostTree    MountKind = ""      // the host's own, read-only
	sandboxTree MountKind = "fresh" // the sandbox's own, where the host's files are absent
)

// scope is what the mounts and grants so far give to a path and all below it.
type scope struct {
	path   string
	top    MountKind // the uppermost mount
	mount  string    // where that mount is
	access Access    // Landlock grants add up on the way down
}

// compiler goes through the points from the root down, and adds a mount or a
// grant wherever the policy's verdict differs from what is inherited.
type compiler struct {
	policy        *policy.Policy
	plan          *Plan
	above         []scope
	stagedParents map[string]stagedParent
	pinned        map[string]bool
	gaps          gaps
	hidden        []Hidden
	trapsOpens    bool // without the mask layer, the keeper is asked about each file that is opened
}

// A stagedParent is a directory that is staged for the sake of granted paths in it.
// Those cannot have a Stage of their own, because they are single files or missing.
type stagedParent struct {
	rule    string
	missing []string
}

// UsesMaskLayer reports whether files are hidden by the mask layer. That lies in the overlays, so those must cover the project and the home.
func UsesMaskLayer(p *policy.Policy, h host.Host) bool {
	return h.MaskLayer && p.StagesDir(p.Root) && p.StagesDir(p.Home)
}

// Compile works out the mounts and grants for f.Policy on h, and reports what they enforce.
// It does no I/O, and equal findings give equal results.
func Compile(f *Findings, h host.Host) (*Plan, Report) {
	h.MaskLayer = UsesMaskLayer(f.Policy, h)
	c := &compiler{
		policy:        f.Policy,
		plan:          &Plan{Isolation: Namespaces, LandlockABI: h.LandlockABI, MaskLayer: h.MaskLayer, Mounts: []Mount{}, Grants: []Grant{}},
		above:         []scope{{path: "/", top: hostTree, mount: "/"}},
		stagedParents: map[string]stagedParent{},
		pinned:        map[string]bool{},
		trapsOpens:    !h.MaskLayer && !h.NoListener,
	}
	points := slices.Concat(f.Points, c.findStagedParents(f), []Point{
		{"/", IsDir}, {"/dev", IsDir}, {"/dev/shm", IsDir}, {"/proc", IsDir}, {"/run", IsDir}, {f.Policy.Root, IsDir},
	})
	for _, shared := range f.Policy.SharedFromRun {
		point := Point{shared.Path, SharedFromRun}
		if shared.Dir {
			point.Facts |= IsDir
		}
		points = append(points, point)
	}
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
	}
	if h.Serves() {
		return c.forServed(f)
	}
	if h.Isolation == Landlock {
		return c.forLandlock(f, h)
	}
	return c.plan, c.report(f)
}

// findStagedParents fills c.stagedParents, and returns those directories as points.
func (c *compiler) findStagedParents(f *Findings) []Point {
	var parents []Point
	add := func(dir, rule string, missing ...string) {
		parent, known := c.stagedParents[dir]
		if !known || rule < parent.rule {
			parent.rule = rule
		}
		parent.missing = append(parent.missing, missing...)
		c.stagedParents[dir] = parent
		parents = append(parents, Point{dir, IsDir})
	}
	for _, point := range f.Points {
		if point.Has(Granted) && !point.Has(IsDir|IsDevice|IsSocket) && !isSandboxOwn(point.Path) {
			if write := c.policy.Decide(policy.OpWrite, point.Target()); write.Decision == policy.Staged {
				add(filepath.Dir(point.Path), write.Rule)
			}
		}
	}
	for _, missing := range f.Missing {
		write := c.policy.Decide(policy.OpWrite, policy.Target{Path: missing.Path, Dir: true})
		writable := write.Decision != policy.Denied && write.Verb != policy.VerbModify
		if writable && !tree.Within(missing.Path, "/dev") && !tree.Within(missing.Path, "/proc") {
			add(missing.Parent, write.Rule, missing.Path)
		}
	}
	return parents
}

// enter adds the mounts and grants at point, and returns its scope.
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
	_, isStagedParent := c.stagedParents[point.Path]
	switch {
	case isSandboxMount(point.Path) && (point.Path != "/dev/shm" || write.Verb != policy.VerbPassthrough):
		if read.Verb == policy.VerbDeny {
			c.gaps.sandboxOwn = append(c.gaps.sandboxOwn, point.Path)
		}
		here.top, here.mount = sandboxTree, point.Path
	case here.top == sandboxTree && isSandboxOwn(point.Path):
		if read.Verb == policy.VerbDeny || write.Verb == policy.VerbProtect {
			c.gaps.sandboxOwn = append(c.gaps.sandboxOwn, point.Path)
		}
	case read.Verb == policy.VerbDeny && point.Has(DeniedAncestor):
		c.buildDeniedAncestor(point, read, here)
	case read.Verb == policy.VerbDeny:
		c.buildDenied(point, read, here)
	case point.Has(Unsearched):
		c.buildDenied(point, policy.Verdict{Rule: unsearchedRule}, here)
	case connect.Decision == policy.Allowed:
		c.mount(Socket, point, connect.Rule, here)
		c.grant(point, Connect, here)
	case point.Has(Listening):
		if c.plan.LandlockABI < SocketsABI && here.top != sandboxTree && here.top != Stage {
			c.mount(Mask, point, hostSocketRule, here)
		}
	case here.top == sandboxTree && !point.Has(Granted) && !isStagedParent:
		if point.Has(SharedFromRun) {
			c.buildAllowed(point, read, policy.Verdict{Decision: policy.Denied}, here)
		}
	default:
		c.buildAllowed(point, read, write, here)
	}
}

const (
	unsearchedRule = "cannot be listed, so may hold denied files"
	hostSocketRule = "a socket of the host"
)

func isSandboxMount(path string) bool {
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

func (c *compiler) buildDenied(point Point, verdict policy.Verdict, here *scope) {
	if tree.Within(point.Path, c.policy.Root) {
		c.hidden = append(c.hidden, Hidden{point, verdict})
	}
	if point.Has(Tracked) {
		c.gaps.tracked = append(c.gaps.tracked, point.Path)
	}
	if point.Has(HardLinked) {
		c.gaps.hardLinked = append(c.gaps.hardLinked, point.Path)
	}
	if here.top == sandboxTree {
		here.top = Mask // Nothing is there, and nothing may be put below it.
		return
	}
	c.restrict(Mask, point, verdict.Rule, here)
	c.plan.Mounts[len(c.plan.Mounts)-1].StandIn = verdict.StandIn != ""
}

// buildDeniedAncestor handles a denied directory above a grant, which cannot be masked.
func (c *compiler) buildDeniedAncestor(point Point, read policy.Verdict, here *scope) {
	switch parent, isStagedParent := c.stagedParents[point.Path]; {
	case isStagedParent:
		if here.top != Stage {
			c.restrict(Stage, point, parent.rule, here)
		}
		c.grant(point, c.stageParent(point, parent, 0, here), here)
	case here.top == Pass:
		c.restrict(Protect, point, read.Rule, here)
	}
}

// buildAllowed handles a point that no deny rule covers.
func (c *compiler) buildAllowed(point Point, read, write policy.Verdict, here *scope) {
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
		access |= c.buildWritable(point, write, here)
	}
	if parent, ok := c.stagedParents[point.Path]; ok {
		access |= c.stageParent(point, parent, access, here)
	}
	if here.top == sandboxTree && access&Read != 0 && point.Has(Granted|SharedFromRun) && !point.Has(IsSocket) {
		kind := Share
		if tree.Within(point.Path, "/dev") && !tree.Within(point.Path, "/dev/shm") {
			kind = Device
		}
		c.mount(kind, point, read.Rule, here)
	}
	if here.top != sandboxTree {
		c.grant(point, access, here)
	}
}

// buildWritable mounts what write calls for, and returns the rights to grant.
func (c *compiler) buildWritable(point Point, write policy.Verdict, here *scope) Access {
	access := Modify
	switch {
	case point.Has(IsSocket):
		return 0
	case point.Has(IsDevice) || tree.Within(point.Path, "/dev") && !tree.Within(point.Path, "/dev/shm"):
		if write.Verb != policy.VerbPassthrough {
			return 0 // A write to a device cannot be staged.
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
	case write.Decision == policy.Allowed && here.top == Stage && write.Verb == policy.VerbPassthrough && (!point.Has(IsDir) || c.policy.ProfileSplitsDir(point.Path)):
		// A bind mount could not be replaced by rename, so the file is staged and copied out.
		// So are the files of a directory in which some that do not exist yet must wait for review.
	case write.Decision == policy.Allowed:
		c.mount(Pass, point, write.Rule, here)
	case here.top == Stage:
	case point.Has(IsDir):
		c.restrict(Stage, point, write.Rule, here)
	case here.top == Pass:
		c.gaps.readOnly = append(c.gaps.readOnly, point.Path)
		c.restrict(Protect, point, write.Rule, here)
	}
	return access
}

// stageParent stages a directory for the sake of paths in it, and returns the
// extra rights that creating the missing paths needs.
func (c *compiler) stageParent(point Point, parent stagedParent, access Access, here *scope) Access {
	if here.top == hostTree || here.top == sandboxTree || here.top == Share {
		c.mount(Stage, point, parent.rule, here)
	}
	var extra Access
	for _, path := range parent.missing {
		write := c.policy.Decide(policy.OpWrite, policy.Target{Path: path, Dir: true})
		switch {
		case here.top == Pass && write.Decision == policy.Staged:
			c.gaps.unstaged = append(c.gaps.unstaged, path)
		case here.top == Stage && write.Decision == policy.Allowed && write.Verb != policy.VerbPassthrough:
			c.gaps.stagedDespiteDirect = append(c.gaps.stagedDespiteDirect, path)
		}
		if here.top == Stage && (here.access|access)&Create == 0 {
			// Landlock cannot name a path that does not exist, so its parent gets the rights.
			// The parent never gets Read, which would expose the siblings.
			extra = Modify | Create
			c.plan.Lent = append(c.plan.Lent, Missing{path, point.Path})
		}
	}
	return extra
}

// restrict adds a mount that allows less than the one beneath it. Below a Pass it
// also pins the directories in between: renaming one would move the mount away,
// and leave its path writable on the host.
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
