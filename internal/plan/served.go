package plan

import (
	"fmt"
	"slices"
)

// forServed returns the plan for the landlock isolation with a listener. The keeper serves
// the very mounts and grants of the namespaces isolation, and Landlock stands behind it.
func (c *compiler) forServed(f *Findings) (*Plan, Report) {
	p := c.plan
	p.Isolation, p.ForeignDirs, p.ForeignFiles = Landlock, nil, false
	p.Mounts = slices.DeleteFunc(p.Mounts, Mount.masksHostSocket)
	for _, m := range p.Mounts {
		if m.Kind == Mask {
			p.Holes = append(p.Holes, Hole{m.Path, m.Dir})
		}
	}
	for _, path := range f.pointsWhere(DeniedAncestor, nil) {
		p.Holes = append(p.Holes, Hole{path, true})
	}
	return p, c.reportServed(f)
}

func (c *compiler) reportServed(f *Findings) Report {
	report, landlock := c.report(f), &landlockCompiler{compiler: c, out: c.plan}
	capabilities := report.Capabilities
	capabilities[CapRead], capabilities[CapDeny] = c.reportServedRead(f), c.reportServedDeny(f)
	capabilities[CapNet], capabilities[CapSockets] = c.reportServedNet(), enforcedBy("the keeper makes each connection, to the sandbox's own sockets and the granted ones")
	capabilities[CapProcesses], capabilities[CapLandlock] = landlock.reportProcesses(), enforcedBy(fmt.Sprintf("Landlock ABI %d, behind the keeper", c.plan.LandlockABI))
	for name, mechanism := range map[string]string{
		CapWrite:   "the keeper makes each change, in the stage or where the policy passes it through; Landlock refuses the command's own",
		CapModify:  "the keeper makes each change, and creates nothing there",
		CapProtect: "the keeper makes each change, and none there",
		CapExec:    "the keeper checks each exec, and Landlock's execute right holds on the host's files",
	} {
		if capability, isNeeded := capabilities[name]; isNeeded {
			capability.Mechanism = mechanism
			capabilities[name] = capability
		}
	}
	if c.plan.LandlockABI == 0 {
		return report.Without(noLandlock, getLandlock)
	}
	return report
}

func (c *compiler) reportServedRead(f *Findings) Capability {
	read := enforcedBy("the keeper opens each file, if the policy allows that; /dev, /proc and /run are the sandbox's own")
	if c.policy.Unveil {
		read.addGap(GapMetadata, "outside the grants, the existence, size, times and link target can still be seen", "deny a directory to hide what is in it")
		c.addUnveilLimits(&read, f)
	}
	return read
}

func (c *compiler) reportServedDeny(f *Findings) Capability {
	deny := enforcedBy("the keeper judges every name as it is looked up")
	deny.addLimit(lateLinkLimit, "deny the target too")
	deny.addGap(GapMetadata, "a denied file's size and times can be seen; a program that sets out to outrun the keeper can see those in a denied directory too, and run a denied program that was not found at the start", getNamespaces)
	c.addDenyLimits(&deny, f)
	return deny
}

func (c *compiler) reportServedNet() Capability {
	net := enforcedBy("the keeper makes each connection, and carries each datagram; it relays what the policy allows")
	net.addLimit("the host's interfaces and sockets can be listed; where the kernel lacks TCP_MD5SIG, the host's programs can reach a server inside at a random port", getNamespaces)
	net.addRequestLimits(c.policy.Net)
	return net
}
