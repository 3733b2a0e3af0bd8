package project

import (
	"path"
	"slices"
	"strings"

	"github.com/gpudev-go/gpudev/internal/project/ignore"
)

// Names that are often harmless, such as *.pem, *.key and *.json, are left to Sniff.
var (
	credentialFiles = strings.Fields(`
		.netrc _netrc .pypirc .npmrc .git-credentials .pgpass .my.cnf .s3cfg .boto .passwd-s3fs .dockercfg .vault-token
		.databrickscfg .modal.toml .vast_api_key vast_api_key .terraformrc credentials.tfrc.json kaggle.json rclone.conf .rclone.conf
		application_default_credentials.json .docker/config.json .runpod/config.toml .streamlit/secrets.toml .cargo/credentials.toml
		.config/gh/hosts.yml .config/git/credentials .huggingface/token huggingface/token huggingface/stored_tokens`)
	credentialFolders    = strings.Fields(`.ssh .aws .azure .gnupg .kube .kaggle .oci .config/gcloud .env .envs`)
	credentialExtensions = strings.Fields(`.p12 .pfx .ppk .jks .keystore .kdbx .keytab`)
	keyNames             = strings.Fields(`id_rsa id_dsa id_ecdsa id_ed25519`)
	backupSuffixes       = strings.Fields(`~ .bak .backup .old .orig .save .local`)
	// sampleWords mark an env file that shows which variables there are, and is meant to be shared.
	sampleWords = strings.Fields(`example examples sample samples template tmpl tpl dist default defaults schema`)
)

func endsInAny(path string, tails []string) bool {
	return slices.ContainsFunc(tails, func(tail string) bool {
		before, found := strings.CutSuffix(path, tail)
		return found && (before == "" || before[len(before)-1] == '/')
	})
}

// isCredentialFolder takes a path that ends in a slash.
func isCredentialFolder(path string) bool {
	return endsInAny(ignore.Fold(strings.TrimSuffix(path, "/")), credentialFolders)
}

func isCredential(file string) bool {
	file = ignore.Fold(file)
	for _, suffix := range backupSuffixes {
		file = strings.TrimSuffix(file, suffix)
	}
	name := file[strings.LastIndexByte(file, '/')+1:]
	extension := path.Ext(name)
	return isEnvFile(name) || endsInAny(file, credentialFiles) || slices.Contains(credentialExtensions, extension) ||
		extension == "" && slices.ContainsFunc(keyNames, func(key string) bool { return strings.HasPrefix(name, key) })
}

func isEnvFile(name string) bool {
	if !strings.Contains(name, ".env") {
		return false
	}
	words := strings.FieldsFunc(name, func(r rune) bool { return strings.ContainsRune("._- ", r) })
	isEnv := strings.HasSuffix(name, ".env") || name[0] == '.' && (words[0] == "env" || words[0] == "envrc")
	return isEnv && !slices.ContainsFunc(words, func(word string) bool { return slices.Contains(sampleWords, word) })
}
