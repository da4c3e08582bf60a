package audit

import (
	"strings"
	"testing"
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

func FuzzRedact(f *testing.F) {
	f.Add(`curl -u a:b https://c:d@e --token="f\" -----BEGIN PRIVATE KEY`)
	f.Fuzz(func(t *testing.T, before string) {
		token := "ghp_" + strings.Repeat("q7", 18)
		if got := Redact(before + " " + token); strings.Contains(got, " "+token) {
			t.Errorf("the token is left in %q", got)
		}
	})
}
