package project

import (
	"bytes"
	"crypto/x509"
	"regexp"
	"sync"

	"github.com/gpudev-go/gpudev/internal/base/human"
)

// SniffSize is how many leading bytes Sniff needs. A key may follow a chain of certificates.
const SniffSize = 16 << 10

// Content is what a file holds, as far as that bears on sending it.
type Content int

// The kinds of content.
const (
	Plain      Content = iota
	Secret             // a private key, or a cloud's key file
	LFSPointer         // a stand-in for a file that Git LFS has not fetched
)

// signature is one kind of secret file. Its word rules out most files before any pattern is compiled or tried.
type signature struct {
	word     string
	patterns func() []*regexp.Regexp // all must match
}

func sign(word string, patterns ...string) signature {
	return signature{word, sync.OnceValue(func() (compiled []*regexp.Regexp) {
		for _, pattern := range patterns {
			compiled = append(compiled, regexp.MustCompile(pattern))
		}
		return compiled
	})}
}

func (s signature) matches(text []byte) bool {
	if !bytes.Contains(text, []byte(s.word)) {
		return false
	}
	for _, pattern := range s.patterns() {
		if !pattern.Match(text) {
			return false
		}
	}
	return true
}

const (
	keyHeader  = `----[- ]BEGIN [A-Z0-9 ]*PRIVATE KEY(?: BLOCK)?[- ]----`
	lineBreak  = `(?:\s|\\[rn])+` // also as it is written in a string
	jsonObject = `\A\s*\{`
	iniFile    = `\A(?:\s*[#;].*\n)*\s*\[[^\]\n]+\]\s*\n`
	kubeconfig = `(?m)^(?:clusters:|\s*"clusters"\s*:)`
)

var (
	secrets = []signature{
		// A header alone counts where a key file has it.
		sign("PRIVATE KEY", `(?:\A|-----END [A-Z0-9 ]+-----)\s*`+keyHeader+`[ \t]*[\r\n]`),
		sign("PuTTY-User-Key-File-", `\A\s*PuTTY-User-Key-File-\d+:`),
		sign("AGE-SECRET-KEY-1", `(?m)^AGE-SECRET-KEY-1[A-Z0-9]{58}`),
		// Google Cloud: a service account, a user's login, an OAuth client.
		sign(`"private_key"`, jsonObject, `"type"\s*:\s*"service_account"`, `"private_key"\s*:\s*"[^"]`),
		sign(`"refresh_token"`, jsonObject, `"refresh_token"\s*:\s*"[^"]`, `"authorized_user"|"token_uri"`),
		sign(`"client_secret"`, jsonObject+`\s*"(?:installed|web)"\s*:`, `"client_secret"\s*:\s*"[^"]`),
		// AWS: a credentials file, the console's downloads, the command's output.
		sign("aws_secret_access_key", iniFile, `(?m)^\s*aws_secret_access_key\s*=\s*["']?[\w/+]`),
		sign("ecret", `(?i)\A[^\n]{0,80}access key id"?[,;\t]"?secret access key[^\n]*\n\s*\S`),
		sign("AWSSecretKey=", `\AAWSAccessKeyId=`),
		sign(`"SecretAccessKey"`, jsonObject, `"AccessKeyId"\s*:\s*"[^"]`, `"SecretAccessKey"\s*:\s*"[^"]`),
		// Azure: a service principal.
		sign(`"clientSecret"`, jsonObject, `"tenantId"\s*:`, `"clientSecret"\s*:\s*"[^"]`),
		sign(`"appId"`, jsonObject, `"tenant"\s*:`, `"password"\s*:\s*"[^"]`),
		// Docker, Kaggle, Terraform's state, rclone and s3cmd, under any name.
		sign(`"auths"`, jsonObject, `"auths"\s*:\s*\{`, `"(?:auth|identitytoken)"\s*:\s*"[^"]`),
		sign(`"username"`, jsonObject+`\s*"username"\s*:\s*"[^"]+"\s*,\s*"key"\s*:\s*"[0-9a-f]{32}"\s*\}\s*\z`),
		sign(`"terraform_version"`, jsonObject, `"serial"\s*:`, `"lineage"\s*:`),
		sign("secret_", iniFile, `(?m)^\s*secret_(?:access_)?key\s*=\s*["']?[\w/+]{16}`),
		// A netrc file, where wandb keeps its key.
		sign("machine ", `\A\s*machine \S+\s+login \S+\s+password \S`),
		// A token and nothing else: Hugging Face, RunPod, wandb, GitHub, OpenAI and Anthropic.
		sign("", `\A\s*(?:hf_|rpa_|wandb_v1_|gh[pous]_|github_pat_|sk-)[\w-]{30,}\s*\z`),
		// The key to a cloud's whole account, as in a gpudev.toml. A stand-in for one has no digit.
		sign("_API_", `(?m)^\s*(?:export\s+|(?:\w+\.)*)(?:RUNPOD|VAST|HOTAISLE)_API_(?:KEY|TOKEN)\s*[=:]\s*["']?[\w-]*\d[\w-]{16}`),
		sign("clusters", kubeconfig, `\A\s*(?:[{#]|---|[\w-]+:)`, `(?m)^(?:users:|\s*"users"\s*:)`,
			`(?m)^\s+"?(?:client-key-data|token|password|(?:id|access|refresh)-token)"?\s*:[ \t]*"?[\w+/]`),
	}
	// Elsewhere a header is a mention, unless the key follows.
	quotedKey = sign("PRIVATE KEY", keyHeader+lineBreak+`(?:[\w-]+: [^\r\n\\]*`+lineBreak+`)*[A-Za-z0-9+/]{60}`)
	// A kubeconfig lists its users last, so those of a long one are out of sight.
	longKubeconfig = sign("certificate-authority-data", `\A\s*\{?\s*"?(?:apiVersion|kind)"?:`, kubeconfig)
	lfsPointer     = sign("oid sha256:", `\Aversion https://(?:git-lfs|hawser)\.github\.com/spec/v1\r?\n`)
)

// Sniff judges a file of some size by its first SniffSize bytes.
func Sniff(head []byte, size int64) Content { return sniff(head, size, true) }

// sniffData passes a key that is quoted in other text, as the samples of a data set may do.
func sniffData(head []byte, size int64) Content { return sniff(head, size, false) }

func sniff(head []byte, size int64, quotesCount bool) Content {
	const maxPointer = 1024
	head = head[:min(len(head), SniffSize)]
	isWhole := int64(len(head)) >= size
	if isWhole && isBinaryKey(head) {
		return Secret
	}
	text := human.Decode(head)
	if size < maxPointer && lfsPointer.matches(text) {
		return LFSPointer
	}
	for _, s := range secrets {
		if s.matches(text) {
			return Secret
		}
	}
	if quotesCount && quotedKey.matches(text) || !isWhole && longKubeconfig.matches(text) {
		return Secret
	}
	return Plain
}

// isBinaryKey reports whether a file is a private key in DER.
func isBinaryKey(file []byte) bool {
	const sequence = 0x30
	if len(file) == 0 || file[0] != sequence {
		return false
	}
	_, notPKCS8 := x509.ParsePKCS8PrivateKey(file)
	_, notPKCS1 := x509.ParsePKCS1PrivateKey(file)
	_, notEC := x509.ParseECPrivateKey(file)
	return notPKCS8 == nil || notPKCS1 == nil || notEC == nil
}
