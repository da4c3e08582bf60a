package registry

import (
	"context"
	"os"
	"regexp"
	"strings"

	"github.com/escrow/escrow/internal/outside"
)

// Each of these returns a URL, or "" if the tool is missing or does not tell.

// NpmDefault is the registry that npm or pnpm uses for a package without a scope.
func NpmDefault(ctx context.Context, tools outside.Tools) string {
	for _, tool := range []string{"npm", "pnpm"} {
		if address := firstURL(tools.Output(ctx, tool, "config", "get", "registry")); address != "" {
			return address
		}
	}
	return ""
}

// YarnDefault is NpmDefault for Yarn, which has another.
func YarnDefault(ctx context.Context, tools outside.Tools) string {
	for _, key := range yarnRegistryKeys() {
		if address := firstURL(tools.Output(ctx, "yarn", "config", "get", key)); address != "" {
			return address
		}
	}
	return ""
}

// yarnRegistryKeys are those before and since Yarn 2.
func yarnRegistryKeys() []string { return []string{"registry", "npmRegistryServer"} }

// PythonDefault is the public index, and the second host that has its files. Only pip knows that one.
func PythonDefault(ctx context.Context, tools outside.Tools) (index, files string) {
	const script = "from pip._internal.models.index import PyPI; print(PyPI.simple_url, 'https://' + PyPI.file_storage_domain)"
	if words := strings.Fields(tools.Output(ctx, "python3", "-I", "-c", script)); len(words) == 2 {
		return words[0], words[1]
	}
	_, option, _ := strings.Cut(tools.Output(ctx, "uv", "help", "pip", "install"), "--default-index <")
	return firstURL(option), ""
}

// CargoDefault is the public index. cargo has no command that prints it, but its log has the cache in which it looks for a crate.
func CargoDefault(ctx context.Context, tools outside.Tools) string {
	home, err := os.MkdirTemp("", "escrow-cargo-")
	if err != nil {
		return ""
	}
	defer os.RemoveAll(home)
	cmd, err := tools.With("CARGO_HOME="+home, "CARGO_LOG=trace", "CARGO_REGISTRIES_CRATES_IO_PROTOCOL=sparse").
		Command(ctx, "cargo", "install", "--offline", "--registry", "crates-io", "none")
	if err != nil {
		return ""
	}
	log, _ := cmd.CombinedOutput() // it fails, since the cache is empty
	if match := regexp.MustCompile(`/registry/index/([\w.-]+)-[0-9a-f]{16}/`).FindSubmatch(log); match != nil {
		return "sparse+https://" + string(match[1]) + "/"
	}
	return ""
}

func firstURL(text string) string {
	return regexp.MustCompile(`https?://[^\s"'<>]+`).FindString(text)
}
