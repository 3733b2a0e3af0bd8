package project

import (
	"path"
	"regexp"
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
		.config/gh/hosts.yml .config/git/credentials .huggingface/token huggingface/token huggingface/stored_tokens
		.hotaisle/config.json .lambda_cloud/lambda_keys .ngc/config .mc/config.json containers/auth.json .comet.config
		clearml.conf .clearml.conf .config/wandb/settings .secret .secrets .credentials .token .dev.vars`)
	credentialFolders    = strings.Fields(`.ssh .aws .azure .gnupg .kube .kaggle .oci .config/gcloud .env .envs .secrets .credentials`)
	credentialExtensions = strings.Fields(`.p12 .pfx .ppk .jks .keystore .kdbx .keytab .tfstate`)
	keyNames             = strings.Fields(`id_rsa id_dsa id_ecdsa id_ed25519`)
	backupSuffixes       = strings.Fields(`~ .bak .backup .old .orig .save .local`)
	// sampleWords mark an env file that shows which variables there are, and is meant to be shared.
	sampleWords = strings.Fields(`example examples sample samples template tmpl tpl default defaults schema`)

	// secretsFile leaves out source files such as secrets.py, and a program without an extension.
	secretsFile = regexp.MustCompile(`^\.?(?:secrets?|credentials|api[_-]?keys)(?:\.(?:dev|prod|production|staging|local|auto))?\.(?:toml|ya?ml|json|ini|cfg|conf|txt|tfvars)$`)
	// tokenFile wants a service's name, since "key" and "token" are everyday words in data sets.
	tokenFile = regexp.MustCompile(`^\.?(?:(?:hf|huggingface|wandb|runpod|vast|vastai|hotaisle|openai|anthropic|github)[_.-]?(?:api[_-]?)?(?:key|token)|api[_-]?(?:key|token)|access[_-]token)(?:\.txt)?$`)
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
	if mayNameSecret(name) && (secretsFile.MatchString(name) || tokenFile.MatchString(name)) {
		return true
	}
	return isEnvFile(name) || endsInAny(file, credentialFiles) || slices.Contains(credentialExtensions, extension) ||
		extension == "" && slices.ContainsFunc(keyNames, func(key string) bool { return strings.HasPrefix(name, key) })
}

// mayNameSecret spares most names the patterns.
func mayNameSecret(name string) bool {
	return strings.Contains(name, "secret") || strings.Contains(name, "credentials") || strings.Contains(name, "key") || strings.Contains(name, "token")
}

func isEnvFile(name string) bool {
	if !strings.Contains(name, ".env") || strings.HasSuffix(name, ".dist") {
		return false
	}
	words := strings.FieldsFunc(name, func(r rune) bool { return strings.ContainsRune("._- ", r) })
	isEnv := strings.HasSuffix(strings.TrimSuffix(name, ".txt"), ".env") || name[0] == '.' && (words[0] == "env" || words[0] == "envrc")
	return isEnv && !slices.ContainsFunc(words, func(word string) bool { return slices.Contains(sampleWords, word) })
}
