package keeper

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/escrow/escrow/internal/egress"
	"github.com/escrow/escrow/internal/hint"
	"github.com/escrow/escrow/internal/host"
	"github.com/escrow/escrow/internal/ledger"
	"github.com/escrow/escrow/internal/plan"
	"github.com/escrow/escrow/internal/policy"
	"github.com/escrow/escrow/internal/record"
	"github.com/escrow/escrow/internal/sandbox"
	"github.com/escrow/escrow/internal/sandbox/namespaces"
	"github.com/escrow/escrow/internal/stage"
	"github.com/escrow/escrow/internal/workspace"
)

func (k *keeper) buildNamespaces(spec Spec) error {
	k.sandbox = k.mounts
	network := make(chan error, 1)
	go func() {
		var err error
		k.relay, err = egress.Start(egress.Config{Net: k.policy.Load().Net, Environ: os.Environ(), Inside: k.mounts.InNetwork, Record: k.logEvent})
		k.reaper = sandbox.NewReaper()
		network <- err
	}()
	overlays, err := k.prepareOverlays()
	if err != nil {
		return err
	}
	if err := k.mount(spec, overlays); err != nil {
		return err
	}
	k.overlay.Attach(k.mounts.View)
	k.unmarking.Go(func() {
		for _, overlay := range overlays {
			stage.Layer(overlay).Tidy()
		}
	})
	return <-network
}

func (k *keeper) openOverlay(dirs ledger.Dirs, rules *policy.Policy) (*record.Recorder, error) {
	overlay, err := workspace.OpenOverlay(dirs, rules)
	if err != nil {
		return nil, err
	}
	overlay.RefreshMounts = k.mounts.Refresh
	k.overlay = overlay.Layer
	return record.ForOverlay(overlay), nil
}

func (k *keeper) prepareOverlays() (overlays []namespaces.Overlay, err error) {
	if err := k.openStage(stage.OverlayKind, k.openOverlay, func() error { return k.workspace.Materialize() }); err != nil {
		return nil, err
	}
	covered := map[string]bool{"/dev": true, "/proc": true, "/run": true, "/sys": true}
	layout := stage.Layout{ForeignDirs: k.plan.ForeignDirs, Covered: func(path string) bool { return covered[path] }}
	for _, mount := range k.plan.Mounts {
		if mount.Kind == plan.Stage {
			layout.Dirs = append(layout.Dirs, mount.Path)
		}
		if track := k.workspace.Ledger.Tracks[mount.Path]; mount.Kind == plan.Pass && mount.Dir && track.Pending() && track.Head().HasContents() {
			return nil, hint.Wrap(fmt.Errorf("%s cannot be passed through, as a pending change replaces that directory", mount.Path), "commit or discard it first; see `escrow status`")
		}
		if mount.Kind != plan.Protect && mount.Kind != plan.Pin {
			covered[mount.Path] = true
		}
	}
	if layout.MountPoints, err = namespaces.MountPoints(); err != nil {
		return nil, err
	}
	layers, err := k.overlay.Layers(layout)
	k.removable = stage.Removable(layers, layout.MountPoints)
	for _, layer := range layers {
		overlays = append(overlays, namespaces.Overlay(layer))
	}
	return overlays, explainFull(k.dir, err)
}

func ownFiles(encodedPolicy []byte) map[string][]byte {
	files := egress.Files()
	files[sandbox.PolicyFile] = encodedPolicy
	// Root's files appear to be nobody's, and ssh refuses to include such a file.
	included, _ := filepath.Glob("/etc/ssh/ssh_config.d/*.conf")
	for _, path := range included {
		if data, err := os.ReadFile(path); err == nil {
			files[path] = data
		}
	}
	return files
}

func (k *keeper) mount(spec Spec, overlays []namespaces.Overlay) error {
	err := k.mounts.Build(namespaces.Contents{
		Plan: k.plan, Overlays: overlays, RuntimeDir: os.Getenv("XDG_RUNTIME_DIR"),
		Files:  func() map[string][]byte { return ownFiles(spec.Policy) },
		Listen: k.listenForSteps,
	})
	if _, ok := errors.AsType[namespaces.OverlayError](err); ok && !errors.Is(err, unix.EPERM) && !errors.Is(err, unix.EACCES) {
		return stage.Unsuitable(k.dir.State, err)
	} else if err != nil {
		return host.ExplainLaunchFailure(err)
	}
	return nil
}
