package policy

import (
	"path/filepath"
	"slices"
	"strings"

	"github.com/escrow/escrow/internal/hint"
)

// A layerReader reads a policy file and all that it `extends`, depth first.
type layerReader struct {
	*loader
	into       *[]*layer
	complete   bool     // see layer.complete
	needsTrust bool     // the files are the project's own, so a TrustRequest covers them
	inProgress []string // the chain of files being read, for finding cycles
	done       []string
}

// readReference reads the builtin or the file that v names.
func (r *layerReader) readReference(v *tomlValue, dir string) error {
	if !strings.HasPrefix(v.text, builtinPrefix) {
		path := r.resolveFile(dir, v.text)
		switch {
		case slices.Contains(r.inProgress, path):
			return v.errorf("extends forms a cycle: %s", strings.Join(append(r.inProgress, path), " -> "))
		case len(r.inProgress) > maxExtendsDepth:
			return v.errorf("extends is nested deeper than the limit of %d", maxExtendsDepth)
		case !mayExist(path):
			err := v.errorf("%s does not exist", path)
			if slices.Contains(Builtins(), v.text) {
				return hint.Wrap(err, "did you mean %q?", builtinPrefix+v.text)
			}
			return err
		}
		return r.readFile(path)
	}
	valid := []string{sourceBuiltin}
	for _, agent := range agents {
		valid = append(valid, builtinPrefix+agent)
	}
	if !slices.Contains(valid, v.text) {
		return v.unknownWord("builtin", v.text, valid)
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

func (r *layerReader) readFile(path string) error {
	target := r.resolve(path)
	if slices.Contains(r.done, target) {
		return nil
	}
	content, raw, err := r.readInput(path, riskPolicyFile)
	if err != nil {
		return err
	}
	if r.needsTrust {
		r.projectFiles = append(r.projectFiles, hashedFile{path, digest(raw)})
	}
	r.inProgress = append(r.inProgress, target)
	err = r.readText(path, content, filepath.Dir(target))
	r.inProgress = r.inProgress[:len(r.inProgress)-1]
	r.done = append(r.done, target)
	return err
}

func (r *layerReader) readText(name, content, dir string) error {
	parsed, err := r.parseLayer(name, content, r.complete)
	if err != nil {
		return err
	}
	for _, base := range parsed.extends {
		if err := r.readReference(base, dir); err != nil {
			return err
		}
	}
	r.add(parsed)
	return nil
}

func (r *layerReader) add(added *layer) {
	added.complete = r.complete
	*r.into = append(*r.into, added)
}
