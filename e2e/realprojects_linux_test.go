package e2e

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/escrow/escrow/e2e/harness"
	"github.com/escrow/escrow/internal/testenv"
	"github.com/escrow/escrow/internal/testenv/scratch"
)

// These tests make a project of testdata/projects on the host, continue it inside with no flag, commit,
// and continue on the host. Each has a network of its own. .ci/tools installs what they need.

// newProjectWorld returns nil in the process that only starts the isolated one.
func newProjectWorld(t *testing.T, project string, tools ...string) *netWorld {
	t.Helper()
	t.Parallel()
	harness.NeedRealPaths(t, "build tools remember where a project is")
	w := newNetWorld(t, append(tools, "git")...)
	if w != nil {
		w.addProject(project)
		w.InitGit()
	}
	return w
}

func (w *netWorld) addProject(name string) {
	w.t.Helper()
	w.must(os.CopyFS(w.Project, os.DirFS(scratch.Current().Path("testdata", "projects", name))))
}

// commitProject commits with no flag, which must leave nothing pending.
// Afterwards no file or link in the home may name the state directory.
func (w *netWorld) commitProject() {
	w.t.Helper()
	w.Escrow("commit").Want(0)
	w.Escrow("status").Want(0).WantStdoutPart("Nothing is pending.\n")
	const state = ".local/state/escrow"
	w.Sh("test -d ~/" + state + "; find ~ -path ~/" + state + " -prune -o -lname '*" + state + "*' -print -o -type f -exec grep -lF " + state + " {} + || true").
		Want(0).WantStdout("")
}

func TestRealProjectWithViteReloadsInPlaywright(t *testing.T) {
	w := newProjectWorld(t, "vite", "pnpm", "node", "vite", "playwright-core", "chromium", "tar")
	if w == nil {
		return
	}
	newPrivateRegistry(w)
	w.Env = slices.DeleteFunc(w.Env, func(variable string) bool { return variable == "npm_config_offline=true" })
	w.Write("~/.npmrc", "registry=https://api.test/js/\ncafile="+w.Path("~/mock.crt")+"\n")
	w.Write("~/.config/chromium/Default/Cookies", "denied, and Chromium must start without its directory\n")
	w.Sh(`installed=$(dirname "$(command -v vite)")/../node_modules
		pnpm add greeting link:$installed/vite link:$installed/playwright-core; pnpm build`).Want(0)

	live := w.Live()
	live.Do("pnpm install --offline --frozen-lockfile")
	live.Send("pnpm dev & server=$!")
	live.Expect("localhost:")
	live.Send("CHROMIUM=$(command -v chromium) node browse.js first second third & browser=$!")
	live.Expect("the page shows first")
	live.Send("sed -i s/first/second/ src/word.js")
	live.Expect("the page shows second")
	w.Sh(`sed -i 's/= word/= word + " third"/' src/main.js`).Want(0)
	live.Expect("the page shows third")
	live.Send(`wait $browser && pnpm build && echo "has been" built`)
	live.Expect("has been built")
	live.Wait().Want(0)

	w.commitProject()
	w.Sh("grep -q second dist/assets/*.js; pnpm install --offline --frozen-lockfile; pnpm build; cat dist/assets/*.js").
		Want(0).WantStdoutPart("second").WantStdoutPart("third").WantStdoutPart("from the mock")
}

func TestRealProjectWithCMakeRebuildsOnlyWhatChanged(t *testing.T) {
	w := newProjectWorld(t, "cmake", "cmake", "ctest", "ninja", "gcc")
	if w == nil {
		return
	}
	w.Sh("cmake -G Ninja -B build; cmake --build build").Want(0)

	w.Inside("cmake --build build").Want(0).WantStdout("ninja: no work to do.\n")
	w.Inside("sed -i s/first/second/ word.c; echo 'install(TARGETS app)' >>CMakeLists.txt; cmake --build build >&2; ctest --test-dir build >&2; build/app").
		Want(0).WantStdout("second\n").WantStderr("Build files have been written to: " + w.Path("build")).WantNoStderr("main.c.o")
	w.Sh("build/app").Want(0).WantStdout("first\n")

	w.commitProject()
	w.Sh("build/app; cmake --build build >&2; build/app").Want(0).WantStdout("second\nsecond\n")
	w.Sh("sed -i s/second/third/ word.c; cmake --build build >&2; build/app").Want(0).WantStdout("third\n")
}

func TestRealProjectWithAVirtualEnvironmentInstallsIntoIt(t *testing.T) {
	w := newProjectWorld(t, "python", "python3", "pip")
	if w == nil {
		return
	}
	// pip, setuptools and wheel are the system's, which saves seconds.
	w.Sh("python3 -m venv --without-pip --system-site-packages .venv").Want(0)

	w.Inside(". .venv/bin/activate; python -m pip install --no-index --no-build-isolation -e . >&2; sed -i s/first/second/ app/__init__.py; cd /; app").
		Want(0).WantStdout("second\n")
	w.Sh("test -e .venv/bin/app").Want(1)

	w.commitProject()
	w.Sh("sed -i s/second/third/ app/__init__.py; cd /; ~/app/.venv/bin/app").Want(0).WantStdout("third\n")
}

func TestRealProjectWithMavenBuildsOffline(t *testing.T) {
	w := newProjectWorld(t, "maven", "mvn", "java")
	if w == nil {
		return
	}
	const debianRepository = "/usr/share/maven-repo"
	if !w.Exists(debianRepository + "/org/apache/maven/plugins/maven-jar-plugin") {
		testenv.Missing(t, "Debian's Maven plugins are not installed")
	}
	w.Sh("mkdir ~/.m2; cp -rs " + debianRepository + " ~/.m2/repository").Want(0)
	w.Env = append(w.Env, "MAVEN_OPTS=-XX:TieredStopAtLevel=1 -XX:+UseSerialGC")
	const build = "mvn --offline --batch-mode compile jar:jar >&2; java -cp target/app-1.jar App"
	w.Sh(build).Want(0).WantStdout("first\n")

	w.Inside("sed -i s/first/second/ src/main/java/App.java; " + build).Want(0).WantStdout("second\n")

	w.commitProject()
	w.Sh(build).Want(0).WantStdout("second\n").WantStderr("Nothing to compile")
}

func TestRealProjectWithPostgreSQLKeepsItsRows(t *testing.T) {
	t.Parallel()
	harness.NeedRealPaths(t, "its socket is in /tmp")
	// Debian keeps the server's programs off PATH.
	found, _ := filepath.Glob("/usr/lib/postgresql/*/bin/initdb")
	if found == nil {
		testenv.Missing(t, "PostgreSQL is not installed")
	}
	w := newNetWorld(t)
	if w == nil {
		return
	}
	w.Env = append(w.Env, "PATH="+filepath.Dir(found[0])+":"+os.Getenv("PATH"), "PGDATABASE=postgres", "PGHOST="+w.Project)
	serve := func(cluster string, commands ...string) string {
		return "trap 'pg_ctl stop -s -D " + cluster + "' EXIT; pg_ctl start -s -D " + cluster + ` -o "-F -k $PGHOST" >&2; ` + strings.Join(commands, "; ")
	}
	const list = "psql -Atc 'table words'"
	w.Sh("initdb --no-sync old; " + serve("old", `psql -c "create table words as select 'first'"`)).Want(0)

	wantUnchanged := w.Snapshot(".")
	w.Inside(serve("old", `psql -qh localhost -c "insert into words values ('second')"`, list)).Want(0).WantStdout("first\nsecond\n")
	w.Inside("initdb --no-sync new; " + serve("new", `psql -c "create table words as select 'third'"`)).Want(0)
	wantUnchanged()

	w.commitProject()
	w.Sh(serve("old", list)).Want(0).WantStdout("first\nsecond\n")
	w.Sh(serve("new", list)).Want(0).WantStdout("third\n")
}
