package standin

import (
	"regexp"
	"strings"
)

// samples has a realistic file of each format. «Guillemets» mark what the stand-in has a placeholder
// for, and ‹single ones› what it leaves out.
var samples = map[Format]string{
	Dotenv: `‹# Copied from the team's vault. Old key: madeup-old
›NODE_ENV=production
export PORT = 3000‹ # the default›
LOG_LEVEL: debug
HOST=localhost
TZ=Europe/Berlin
AWS_REGION=us-east-1
AUTH_ENABLED=true
TOKEN_TTL=86400000
EMPTY=

DB_PASSWORD=«123456»
PIN=«1234»
CUSTOMER=«4000123412341234»
API_KEY='«madeup $key»'‹ # rotated in May›
GREETING=` + "`«madeup \"it's\"»`" + `
SIGNING_KEY="«-----BEGIN MADE UP KEY-----
bWFkZXVwbWFkZXVw
-----END MADE UP KEY-----»"
DATABASE_URL="postgres://«app»:«madeup@pw»@db.example.com:5432/«shop»?«sslmode=require»"
SITE=https://www.example.com/
ALIAS=${API_KEY}
FALLBACK=${OTHER:-«madeup»}
`,
	Npmrc: `‹; Old token: madeup-old
›registry=https://npm.example.com/artifactory/api/npm/npm-virtual/
@acme:registry=https://git.example.com/api/v4/projects/1234567/packages/npm/
@paid:registry=https://paid.example.com/«Zq7Xk2Vw9Madeup4»/acme/
//paid.example.com/«Zq7Xk2Vw9Madeup4»/acme/:always-auth=true
//npm.example.com/:_authToken=«madeup-token»
//git.example.com/:_authToken=${NPM_TOKEN}
//old.example.com:8443/:username=alice
//old.example.com:8443/:_password="«bWFkZXVw»"
//older.example.com/:_auth=«YWxpY2U6bWFkZXVw»
https-proxy = http://«alice»:«madeup%231»@proxy.example.com:3128/
save-exact‹ ; as agreed›
save-prefix=~
store-dir=/home/alice/.pnpm-store
public-hoist-pattern[]=*eslint*
public-hoist-pattern[]=*prettier*
node-options=--max-old-space-size=4096
vendor-licence=«madeup»
`,
	Yarnrc: `‹# THIS FILE IS GENERATED
›
registry "https://npm.example.com/"
"@acme:registry" "https://«alice»:«madeup»@acme.example.com/npm/"
"//npm.example.com/:_authToken" "«madeup-token»"
--install.frozen-lockfile true
lastUpdateCheck 1700000000000
network-timeout 600000‹ # a slow link›
yarn-offline-mirror ./offline
`,
	YarnrcYAML: `‹# Old token: madeup-old
›nodeLinker: node-modules
enableTelemetry: false
npmRegistryServer: "https://npm.example.com/repository/npm-group/"
npmAuthToken: «madeup-token»‹ # personal›

npmScopes:
  acme:
‹    # The paid packages.
›    npmRegistryServer: 'https://acme.example.com'
    npmAlwaysAuth: true
    npmAuthIdent: "«alice:madeup»"
npmRegistries:
  //git.example.com/api/v4/packages/npm/:
    npmAuthToken: "${NPM_TOKEN:-}"
  "https://paid.example.com/«Zq7Xk2Vw9Madeup4»/": {npmAuthToken: «madeup-flow», npmAlwaysAuth: true}
unsafeHttpWhitelist:
  - localhost
  - "*.example.test"
supportedArchitectures:
  os: [linux, darwin]
packageExtensions:
  "debug@*":
    dependencies:
      supports-color: ">=8.1"
`,
	Pip: `‹# Old token: madeup-old
›[global]
index-url = https://«alice»:«madeup»@pypi.example.com/root/dev/+simple/
extra-index-url =
    https://wheels.example.com/whl/cu118
‹    # https://alice:madeup@old.example.com/simple
›    https://paid.example.com/«Zq7Xk2Vw9Madeup4»/acme/python/simple/
trusted-host = pypi.example.com wheels.example.com:8443
timeout: 60

[install]
no-binary = :all:

[private]
repository = https://upload.example.com/legacy/
username = __token__
password = «madeup token # with a tail»
`,
	GH: `git.example.com:
    users:
        alice:
            oauth_token: «madeup-token»
        bob:
    git_protocol: ssh
    user: alice
    oauth_token: «madeup-token»
`,
	Docker: `{
	"auths": {
		"registry.example.com": {
			"auth": "«YWxpY2U6bWFkZXVw»",
			"email": "alice@example.com"
		},
		"https://index.example.com/v1/": {},
		"123456789012.dkr.example.com": {"identitytoken": "«madeup-token»"}
	},
	"HttpHeaders": {"X-Gate": "«madeup»"},
	"psFormat": "table {{.ID}}\\t{{.Image}}",
	"credHelpers": {"cloud.example.com": "cloud-login"},
	"cliPluginsExtraDirs": ["/opt/docker/plugins"],
	"proxies": {
		"default": {
			"httpProxy": "http://«alice»:«madeup»@proxy.example.com:3128",
			"noProxy": "*.example.test,127.0.0.0/8"
		}
	}
}
`,
	Maven: `<?xml version="1.0" encoding="UTF-8"?>
‹<!-- Old password:
     madeup-old -->
›<settings xmlns="http://maven.example.com/SETTINGS/1.2.0">
  <localRepository>${user.home}/.m2/repository</localRepository>
  <servers>
    <server>
      <id>releases</id>
      <username>alice</username>
      <password>«madeup &amp; more»</password>‹ <!-- expires in May -->›
    </server>
    <server>
      <id>snapshots</id>
      <username>${env.REPO_USER}</username>
      <password>{«bWFkZXVwbWFkZXVw=»}</password>
      <configuration>
        <httpHeaders>
          <property><name>Private-Token</name><value>«<![CDATA[madeup]]>»</value></property>
        </httpHeaders>
      </configuration>
    </server>
  </servers>
  <proxies/>
  <mirrors>
    <mirror>
      <id>company</id>
      <mirrorOf>*,!snapshots</mirrorOf>
      <url>https://maven.example.com/repository/maven-public/</url>
    </mirror>
  </mirrors>
  <profiles>
    <profile>
      <id>signing</id>
      <properties>
        <gpg.executable>gpg2</gpg.executable>
        <gpg.passphrase>«madeup»</gpg.passphrase>
      </properties>
    </profile>
  </profiles>
  <activeProfiles>
    <activeProfile>signing</activeProfile>
  </activeProfiles>
</settings>
`,
	Gradle: `‹! Old password: madeup-old
›org.gradle.jvmargs=-Xmx4g -XX:MaxMetaspaceSize=512m -Dfile.encoding=UTF-8 -Dstore.password=«"made up"» --add-opens java.base/java.util=ALL-UNNAMED
org.gradle.caching true
android.useAndroidX=true
kotlin.code.style=official
kotlinVersion=2.0.21
systemProp.https.proxyHost=proxy.example.com
systemProp.https.proxyPort=3128
systemProp.https.proxyPassword=«madeup\\pw»
mavenRepoUrl=https://maven.example.com/libs-release-local
mavenUser : alice
signingKey=«madeup\n\
    second line»
`,
	Netrc: `‹# Old password: madeup-old
›machine git.example.com login alice password «madeup#token»
machine api.example.com
  login «Zq7Xk2Vw9Madeup4»
  password "«made up»"
‹macdef init
quote PASS madeup

›default login anonymous password «madeup»
`,
}

func realSample(format Format) string {
	return strings.NewReplacer("«", "", "»", "", "‹", "", "›", "").Replace(samples[format])
}

var (
	markedSecret  = regexp.MustCompile(`«[^»]*»`)
	markedComment = regexp.MustCompile(`‹[^›]*›`)
)

// wanted turns a marked text into its stand-in, as starred spells it.
func wanted(marked string) string {
	return markedSecret.ReplaceAllString(markedComment.ReplaceAllString(marked, ""), "★")
}

// starred has a star for each placeholder.
func starred(standIn []byte) string {
	var parts []part
	for _, place := range placeholdersIn(string(standIn)) {
		parts = append(parts, part{span: place})
	}
	return replaceParts(string(standIn), parts, func(part) string { return "★" })
}
