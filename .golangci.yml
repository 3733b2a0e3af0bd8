version: "2"
run:
  timeout: 30m
linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - errorlint
    - forbidigo
    - gocritic
    - misspell
    - nolintlint
    - unconvert
    - unparam
    - usestdlibvars
    - wastedassign
  settings:
    errcheck:
      exclude-functions:
        - fmt.Fprint
        - fmt.Fprintf
        - fmt.Fprintln
    forbidigo:
      forbid:
        - pattern: ^fmt\.Errorf$
          msg: it drops an error's field and hint; use errs.Errorf
    nolintlint:
      require-explanation: true
      require-specific: true
  exclusions:
    rules:
      # These are on the public API, or outside the library.
      - linters: [forbidigo]
        path: (_test\.go$|test/|^(cmd|examples|internal/(base/errs|bench|e2e|testkit))/)
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
formatters:
  enable:
    - gofmt
