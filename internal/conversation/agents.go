package conversation

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
)

// sessionIDLength is that of a UUID, by which Claude Code and Codex name a conversation.
const sessionIDLength = 36

// Claude Code names a folder after each directory that it works in, and the rest of its files after a conversation.
func (f *Filter) claudePlaces(dir string) []place {
	projects, history := dir+"/projects", dir+"/history.jsonl"
	ownFolders := sync.OnceValue(func() []string {
		return slices.DeleteFunc(entriesOf(projects, false), func(folder string) bool { return !f.isOwnInClaude(folder) })
	})
	isOwnSession := func(path string) bool {
		id := filepath.Base(path)
		return len(id) < sessionIDLength || slices.ContainsFunc(ownFolders(), func(folder string) bool {
			_, err := os.Lstat(folder + "/" + id[:sessionIDLength] + ".jsonl")
			return err == nil
		})
	}
	isOwnPrompt := func(line []byte) bool { return f.isProjects(firstString(line, "project")) }
	ownPrompts := sync.OnceValue(func() []byte {
		data, _ := os.ReadFile(history) // without it, nothing was pasted here
		return f.OwnLines(history, data)
	})
	isOwnPaste := func(path string) bool {
		return bytes.Contains(ownPrompts(), []byte(strings.TrimSuffix(filepath.Base(path), ".txt")))
	}
	places := []place{{path: projects, isOwn: f.isOwnInClaude}, {path: history, keepsLine: isOwnPrompt}, {path: dir + "/paste-cache", isOwn: isOwnPaste}}
	for _, name := range []string{"file-history", "todos", "debug", "image-cache"} {
		places = append(places, place{path: dir + "/" + name, isOwn: isOwnSession})
	}
	return places
}

func (f *Filter) isOwnInClaude(folder string) bool {
	name := filepath.Base(folder)
	if strings.Contains(name, "-copy"+claudeName(f.root)) {
		name = name[strings.Index(name, "-copy"+claudeName(f.root))+len("-copy"):]
	}
	mayBeBelow := false
	for _, project := range f.projects() {
		if name == claudeName(project) {
			return true
		}
		const longest = 100 // a long name is cut short, and ends in a hash
		mayBeBelow = mayBeBelow || strings.HasPrefix(name, claudeName(project)[:min(len(claudeName(project)), longest)])
	}
	// The name of app/docs is also that of app-docs, so the conversations themselves have to say.
	return mayBeBelow && slices.ContainsFunc(entriesOf(folder, false), func(path string) bool {
		return strings.HasSuffix(path, ".jsonl") && f.isProjects(firstString(beginningOf(path), "cwd"))
	})
}

func claudeName(dir string) string {
	return strings.Map(func(r rune) rune {
		if 'a' <= r && r <= 'z' || 'A' <= r && r <= 'Z' || '0' <= r && r <= '9' {
			return r
		}
		return '-'
	}, dir)
}

// Codex keeps a file for each conversation in folders by date. Its name ends in the conversation's ID.
func (f *Filter) codexPlaces(dir string) []place {
	isOwn := func(path string) bool { return f.isProjects(firstString(beginningOf(path), "cwd")) }
	dirs := []string{dir + "/sessions", dir + "/archived_sessions"}
	ownIDs := sync.OnceValue(func() map[string]bool {
		ids := map[string]bool{}
		for _, path := range slices.Concat(entriesOf(dirs[0], true), entriesOf(dirs[1], true)) {
			if name := strings.TrimSuffix(path, ".jsonl"); len(name) >= sessionIDLength && isOwn(path) {
				ids[name[len(name)-sessionIDLength:]] = true
			}
		}
		return ids
	})
	return []place{
		{path: dirs[0], isOwn: isOwn, nested: true},
		{path: dirs[1], isOwn: isOwn, nested: true},
		{path: dir + "/history.jsonl", keepsLine: func(line []byte) bool { return ownIDs()[firstString(line, "session_id")] }},
		{path: dir + "/session_index.jsonl", keepsLine: func(line []byte) bool { return ownIDs()[firstString(line, "id")] }},
	}
}

// Gemini CLI keeps a folder for each project, which names it in a file. Older versions name the folder by a digest.
func (f *Filter) isOwnInGemini(folder string) bool {
	if root := beginningOf(folder + "/.project_root"); len(root) > 0 {
		return f.isProjects(strings.TrimSpace(string(root)))
	}
	name := filepath.Base(folder)
	return len(name) != 2*sha256.Size || slices.ContainsFunc(f.projects(), func(project string) bool {
		sum := sha256.Sum256([]byte(project))
		return name == hex.EncodeToString(sum[:])
	})
}

// beginningOf returns the part of a file in which an agent says where it works.
func beginningOf(path string) []byte {
	const enough = 64 << 10
	file, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil
	}
	defer file.Close()
	data, _ := io.ReadAll(io.LimitReader(file, enough)) // what cannot be read is not known to be this project's
	return data
}

// firstString returns the value of the first member of this name in some JSON, which may be cut short.
func firstString(data []byte, name string) (value string) {
	if _, rest, found := bytes.Cut(data, []byte(`"`+name+`":`)); found {
		_ = json.NewDecoder(bytes.NewReader(rest)).Decode(&value) // any other value is no directory or ID
	}
	return value
}
