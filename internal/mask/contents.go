package mask

import (
	"crypto/sha256"
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/escrow/escrow/internal/gitrepo"
	"github.com/escrow/escrow/internal/policy"
	"github.com/escrow/escrow/internal/standin"
	"github.com/escrow/escrow/internal/tree"
)

// largestShown is the size of the largest file that is read to be judged. A larger one is refused.
const largestShown = 64 << 20

// contents remembers what is costly to work out again.
type contents struct {
	repos   map[string]openRepo // by work tree
	prompts map[string]Shown
	// state is the stand-in for Claude Code's state, which is large and is asked for at each of its many writes.
	state Shown
}

// openRepo is a repository, which keeps the index that it read first.
type openRepo struct {
	*gitrepo.Repo
	index tree.Stamp
}

// showSecret is for a file that is denied by its name, or has a stand-in.
func (j *Judge) showSecret(path string, verdict policy.Verdict) Shown {
	if verdict.StandIn != string(standin.ClaudeState) {
		return j.readSecret(path, verdict)
	}
	now, _ := tree.StatAt(unix.AT_FDCWD, path)
	j.mutex.Lock()
	known := j.state
	j.mutex.Unlock()
	if known.Kind == StandIn && known.Stat == now {
		return known
	}
	shown := j.readSecret(path, verdict)
	j.mutex.Lock()
	defer j.mutex.Unlock()
	j.state = shown
	return shown
}

func (j *Judge) readSecret(path string, verdict policy.Verdict) Shown {
	data, stat, err := readHost(path)
	switch {
	case err != nil:
		verdict.StandIn = ""
	case verdict.UnlessTracked && j.tracks(path, data):
		return Shown{Kind: Tracked, Verdict: verdict, Data: data, Stat: stat}
	case verdict.StandIn != "":
		return Shown{Kind: StandIn, Verdict: verdict, Data: j.StandInFile(path, verdict.StandIn).Mask(data), Stat: stat, Source: Digest(data)}
	}
	return Shown{Kind: Refused, Verdict: verdict}
}

func (j *Judge) showPrompts(path string) Shown {
	verdict := othersConversation
	verdict.StandIn = "prompts"
	now, _ := tree.StatAt(unix.AT_FDCWD, path)
	j.mutex.Lock()
	defer j.mutex.Unlock()
	if known, ok := j.prompts[path]; ok && known.Stat == now {
		return known
	}
	data, stat, err := readHost(path)
	if err != nil {
		return Shown{Kind: Refused, Verdict: othersConversation}
	}
	if j.prompts == nil {
		j.prompts = map[string]Shown{}
	}
	j.prompts[path] = Shown{Kind: Excerpt, Verdict: verdict, Data: j.Conversations.OwnLines(path, data), Stat: stat, Source: Digest(data)}
	return j.prompts[path]
}

// Digest tells whether a hidden file has changed, which its stand-in does not always show.
func Digest(real []byte) [32]byte { return sha256.Sum256(real) }

// readHost takes the stat first, so that a write during the read changes the stamp.
func readHost(path string) ([]byte, tree.Stat, error) {
	host, err := tree.Open("/")
	if err != nil {
		return nil, tree.Stat{}, err
	}
	defer host.Close()
	file, stat, err := host.OpenFile(path)
	if err != nil {
		return nil, stat, err
	}
	defer file.Close()
	data, err := tree.ReadInto(nil, file, largestShown)
	return data, stat, err
}

// StandInFile describes the host's file at path to package standin.
func (j *Judge) StandInFile(path, format string) standin.File {
	file := standin.File{Format: standin.Format(format), Path: path, Seed: j.Policy().Seed, Usable: j.Policy().Usable}
	if format != "dotenv" {
		return file
	}
	for _, secret := range j.Policy().Secrets {
		file.Declared = append(file.Declared, secret.Name)
	}
	dir := tree.Parent(path)
	for _, stem := range slices.Compact([]string{path, dir + "/.env", dir + "/env"}) {
		for _, ending := range []string{".example", ".sample", ".template", ".dist", ".defaults"} {
			if _, err := os.Lstat(stem + ending); err != nil {
				continue
			}
			if data, _, err := readHost(stem + ending); err == nil && j.tracks(stem+ending, data) {
				file.Examples = append(file.Examples, data)
			}
		}
	}
	return file
}

// tracks reports whether the innermost repository around path lists it with these contents.
func (j *Judge) tracks(path string, data []byte) bool {
	for dir := tree.Parent(path); ; dir = tree.Parent(dir) {
		if _, err := os.Lstat(tree.Join(dir, ".git")); err == nil {
			repo := j.repoAt(dir)
			return repo != nil && repo.ListsContents(strings.TrimPrefix(path, tree.Join(dir, "")), data)
		}
		if dir == "/" {
			return false
		}
	}
}

// repoAt returns nil for a repository that cannot be read.
func (j *Judge) repoAt(workTree string) *gitrepo.Repo {
	const mostRepos = 4 // each keeps its index in memory
	repo, err := gitrepo.Open(workTree)
	if err != nil {
		return nil
	}
	index, _ := tree.StatAt(unix.AT_FDCWD, repo.GitDir+"/index")
	j.mutex.Lock()
	defer j.mutex.Unlock()
	if known, ok := j.repos[workTree]; ok && known.index == index.Stamp {
		return known.Repo
	}
	if j.repos == nil || len(j.repos) >= mostRepos {
		j.repos = map[string]openRepo{}
	}
	j.repos[workTree] = openRepo{repo, index.Stamp}
	return repo
}

// AsItIs shows a file that nothing hides any more, for a caller that has to give its contents itself.
func AsItIs(path string) Shown {
	data, stat, err := readHost(path)
	if err != nil {
		return Shown{Kind: Refused}
	}
	return Shown{Kind: Tracked, Data: data, Stat: stat}
}
