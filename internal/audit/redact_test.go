package audit

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/escrow/escrow/internal/text"
)

func TestRedact(t *testing.T) {
	// What is between « and » has to go, and all else has to stay.
	filler := strings.Repeat("x1", 18)
	for _, marked := range []string{
		"login --password «hunter2» --user me",
		"login --api-key=«abc» --token '«two words»' next",
		"env AWS_SECRET_ACCESS_KEY=«a/b+c» 'DB_PASS=«two words»' make",
		`/bin/bash -lc 'GH_TOKEN=«abc» git push; rm -r x'`,
		`bash -c 'source x && eval '\''GH_TOKEN=«abc» git push'\'' && pwd'`,
		`sh -c 'GH_TOKEN="«abc»" gh pr list'`,
		`sh -c 'PGPASSWORD='\''«two words»'\'' psql'`,
		"curl -H 'Authorization: «Basic abc»' -H 'X-Api-Key: «abc»' https://a.test",
		"curl -u me:«hunter2» 'https://a.test/?access_token=«abc»&page=2'",
		"git clone https://me:«p@ss»@a.test/r https://«" + filler + "»@a.test/r ssh://git@a.test:22/r",
		`{"name":"a","password": "«a\"b c»","apiKey":"«abc»"}`,
		"echo «ghp_" + filler + "» «eyJ" + filler + ".abc.def» Bearer «abc»",
		"echo '-----BEGIN« RSA PRIVATE KEY-----\nabc\n»-----END RSA PRIVATE KEY-----'",
		"git commit -m 'fix token parsing' --author=me",
		"sort -u --key=2 tokens.txt secret.go",
		"docker run -u 1000:1000 --password-stdin --max-tokens=5 task-runner-for-everything",
		"GIT_AUTHOR_NAME=me go test go/token --no-password -v",
		"login --token",
		"API_TOKEN=«x»;rm -rf build; SECRET=«y»|tee f",
		"grep -rn Authorization: «.» ; rm README",
		"curl -H 'Cookie: «a=b; c=d»' https://a.test; cat <<E\nCookie: «a=b; c=d»\nE",
		`grep "password:" a; grep 'TOKEN=' b; rm "c" 'd'`,
		`bash -c 'grep '\''token:'\'' a; rm b'`,
		`{"password": "« a;b»"}`,
		`echo "$(x -e "DB_PASSWORD=«ab;c»")"`,
		"# don't\ncurl -d 'u=a&password=«ab|c»'",
		`sh -c 'export API_TOKEN=«abc»; touch one'`,
		`sh -c 'true' -d 'user=a&password=«ab|c»' 'db.password=«a;b»'`,
		`docker run -e "DB_PASSWORD=«ab;c»" "--password=«;c»"`,
		`sh -c 'echo '\''a db.password=«b;c» d'\'''`,
		`docker run -e "DB_PASSWORD=«ab&c»" "https://a.test/?token=«a&b»&page=2"`,
		`echo "$(TOKEN=«abc»&&make)"`,
		`printf "db:\n  password: «ab&c»"`,
		"cat <<E\n- password: «ab;c»\nE",
		`{"dsn": "user=a password=«b;c» host=d"}`,
		`sh -c 'echo 1 > f; : "PASSWORD=«head&x=tail»"; rm f'`,
		`env "PASSWORD=«two words»" 'TOKEN=«it'\''s»' SECRET=«a\ b"c d"e» make`,
		`login --password «-x9!» --token --verbose`,
		`curl -H 'X-Token: «a,b}c»' -u 'me:«two words»' -ume:«pw» a.test`,
		"psql 'postgres://me:«a/b@c»@db.test/x' git+https://me:«pw»@a.test/r@v1 http://a.test:80/@scope/x",
		`sqlcmd 'Server=a;Pwd=«two words;x=1»'`,
		`python -c "connect(user='me', password='«a b',» host='c')"`,
		`python -c 'x = {"token": "«a\"b»", "user": "me"}; secret = "«c d»"; token = next(x)'`,
		"cat <<E\npassword: «|\n  a b\n  c»\nuser: me\nTOKEN=«a b»\nE\nrm x",
		`tool {"command":"TOKEN=«abc» make","args":["--password","«a b»"],"credentials":{"id":«7»},"n":1}`,
		`printf 'a\n«ghp_` + filler + `+x/y=»'`,
		`TOKEN=«$(echo abc)» make; [ "$a" = b ] && PWD=/a MYSQL_PWD=«abc» mysql`,
		"sshpass -p «abc» ssh -p 22 a.test; sshpass -p«abc» scp -p a b; sshpass -e ssh -p 22 a.test",
		"mysql -uroot -p«abc» db; /usr/bin/mariadb-dump -p'«a b»'; mysql -p db -P 3306",
		"docker login -u me -p «abc» a.test; podman login -p«abc»; helm registry login a.test -p «abc»",
		"docker exec db redis-cli -p 6379 -a «abc» ping; mongosh -p «abc»; unzip -P «abc» a.zip",
		`ssh -p 22 a.test 'mysql -p«abc» db'`,
		"mkdir -p mysql; docker run -p 80:80 --name mysql -p3306:3306 a; docker run -p 80 a login; find /var/lib/mysql -print",
	} {
		var want strings.Builder
		for i, part := range strings.Split(strings.ReplaceAll(marked, "»", "«"), "«") {
			want.WriteString([]string{part, redacted}[i%2])
		}
		if got := Redact(strings.NewReplacer("«", "", "»", "").Replace(marked)); got != want.String() {
			t.Errorf("got  %s\nwant %s", got, &want)
		}
	}
}

// A planter writes commands that hold a secret. Only secrets have a Z in them.
type planter struct{ *rand.Rand }

func (p planter) pick(items ...string) string { return items[p.IntN(len(items))] }

// secret alternates between a Z and an awkward piece, so that any part that is left shows.
func (p planter) secret(awkward ...string) string {
	secret := p.pick("", "", p.pick(awkward...)) + "Z"
	for range 1 + p.IntN(4) {
		secret += p.pick(awkward...) + "Z"
	}
	return secret + p.pick("", "", p.pick(awkward...))
}

func (p planter) arguments() []string {
	inURL := strings.Fields(`' " \ & && &x= ; | , } ] ) ( $( $x # ? = : @ ! * < > % + - é` + " `")
	secret := p.secret(append(inURL, " ", "  ", "\t", "\n", "/", "://", " -", `'\''`, `\"`, "<<E")...)
	document, _ := json.Marshal(map[string]any{"a": []any{1, map[string]string{"apiKey": secret}}, "z": "b"})
	shapes := [][]string{
		{"env", "DB_PASSWORD=" + secret, "make"},
		{"docker", "run", "--env=API_TOKEN=" + secret, "image"},
		{"java", "-Ddb.password=" + secret},
		{"login", "--password", secret},
		{"login", "--client-secret=" + secret},
		{"curl", "-H", "Authorization: Basic " + secret},
		{"curl", "-u", "me:" + secret},
		{"curl", "-d", string(document)},
		{"git", "clone", "https://me:" + p.secret(inURL...) + "@a.test/r"},
		{"psql", "postgres://me:" + p.secret("/", "+", "=", "'", "#") + "@db/name"},
		{"connect", "Server=a;Password=" + secret},
		{"openssl", "rsa", "-passin", "pass:" + secret},
		{"sshpass", "-p", secret, "ssh", "a.test"},
		{"sudo", "mysql", "-p" + secret},
		{"docker", "login", "-p", secret},
		{"redis-cli", "-a", secret},
	}
	return shapes[p.IntN(len(shapes))]
}

// join quotes each argument in one of the ways that a shell has.
func (p planter) join(arguments ...string) string {
	var words []string
	for _, arg := range arguments {
		var escaped strings.Builder
		for _, char := range arg {
			if quoted := text.ShellJoin(string(char)); char == '\n' || quoted == string(char) {
				escaped.WriteString(quoted)
			} else {
				escaped.WriteString(`\` + string(char))
			}
		}
		half := strings.IndexAny(arg, "=:") + 1
		words = append(words, p.pick(
			text.ShellJoin(arg), escaped.String(), text.ShellJoin(arg[:half])+text.ShellJoin(arg[half:]),
			`"`+strings.NewReplacer(`\`, `\\`, `"`, `\"`, "$", `\$`, "`", "\\`").Replace(arg)+`"`,
			"$'"+strings.NewReplacer(`\`, `\\`, "'", `\'`, "\n", `\n`).Replace(arg)+"'",
		))
	}
	return strings.Join(words, " ")
}

func (p planter) line() string {
	line := p.join(p.arguments()...)
	for range p.IntN(4) {
		line = fmt.Sprintf(p.pick("%s", "cd a && %s; ls", "x=$(%s)", `echo "$(%s)" | cat`, "# it's\n%s 2>&1", "cat <<E\nit's\nE\n%s"), line)
		call, _ := json.Marshal(map[string]string{p.pick("command", "input"): line})
		line = p.pick(p.join("bash", "-lc", line), p.join("eval", line), p.join("ssh", "a.test", line), "tool "+string(call))
	}
	return line
}

func TestRedactLeavesNoPartOfASecret(t *testing.T) {
	p := planter{rand.New(rand.NewPCG(1, 2))}
	for range 20000 {
		line := p.line()
		if got := Redact(line + "; rm next"); strings.Contains(got, "Z") || !strings.HasSuffix(got, "; rm next") {
			t.Fatalf("%s\nbecame\n%s", line, got)
		}
	}
}

func TestRedactTakesLittleTimeOnAnyLine(t *testing.T) {
	for _, unit := range []string{"$(", "`", `"$( `, "<<E\n", "# ", "[", `["`, "a://b:", "token:", ` token="`, "&token=&", "mysql ", "\\ ", " token: |\n"} {
		started := time.Now()
		Redact(strings.Repeat(unit, 1<<18/len(unit)))
		if took := time.Since(started); took > 5*time.Second {
			t.Errorf("256 KiB of %q took %v", unit, took)
		}
	}
}

func BenchmarkRedact(b *testing.B) {
	line := "/usr/lib/go/pkg/tool/compile -o /tmp/b001/_pkg_.a -trimpath '/tmp/b001=>' -p main" + strings.Repeat(" ./internal/server/handler.go", 30)
	for b.Loop() {
		Redact(line)
	}
}

func FuzzRedact(f *testing.F) {
	f.Add(`curl -u a:b https://c:d@e --token="f\" -----BEGIN PRIVATE KEY`)
	f.Fuzz(func(t *testing.T, before string) {
		token := "ghp_" + strings.Repeat("q7", 18)
		if got := Redact(before + " " + token); strings.Contains(got, " "+token) {
			t.Errorf("the token is left in %q", got)
		}
	})
}
