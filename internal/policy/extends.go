package policy

import (
	"path/filepath"
	"slices"
	"strings"

	"github.com/escrow/escrow/internal/hint"
)

// A reading follows one file's `extends`, depth first.
type reading struct {
	*loader
	into            *[]*layer
	complete, found bool
	open, done      []string
}

// reference reads the builtin or the file that v names.
func (r *reading) reference(v *value, dir string) error {
	if !strings.HasPrefix(v.text, builtinPrefix) {
		path := r.place.file(dir, v.text)
		switch {
		case slices.Contains(r.open, path):
			return v.errorf("extends forms a cycle: %s", strings.Join(append(r.open, path), " -> "))
		case len(r.open) > maxExtendsDepth:
			return v.errorf("extends is nested deeper than the limit of %d", maxExtendsDepth)
		case !present(path):
			err := v.errorf("%s does not exist", path)
			if slices.Contains(Builtins(), v.text) {
				return hint.Wrap(err, "did you mean %q?", builtinPrefix+v.text)
			}
			return err
		}
		return r.file(path)
	}
	valid := []string{sourceBuiltin}
	for _, agent := range agents {
		valid = append(valid, builtinPrefix+agent)
	}
	if !slices.Contains(valid, v.text) {
		return v.unknown("builtin", v.text, valid)
	}
	if v.text == sourceBuiltin {
		r.add(&layer{wantsDefault: true})
		return nil
	}
	profile, err := r.builtinLayer(v.text)
	if err == nil {
		r.add(profile)
	}
	return err
}

func (r *reading) file(path string) error {
	target := r.resolve(path)
	if slices.Contains(r.done, target) {
		return nil
	}
	content, raw, err := r.readInput(path, riskPolicyFile)
	if err != nil {
		return err
	}
	if r.found {
		r.foundFiles = append(r.foundFiles, foundFile{path, digest(raw)})
	}
	r.open = append(r.open, target)
	err = r.text(path, content, filepath.Dir(target))
	r.open, r.done = r.open[:len(r.open)-1], append(r.done, target)
	return err
}

func (r *reading) text(name, content, dir string) error {
	parsed, err := r.parseLayer(name, content, r.complete)
	if err != nil {
		return err
	}
	for _, base := range parsed.extends {
		if err := r.reference(base, dir); err != nil {
			return err
		}
	}
	r.add(parsed)
	return nil
}

func (r *reading) add(added *layer) {
	added.complete = r.complete
	*r.into = append(*r.into, added)
}
