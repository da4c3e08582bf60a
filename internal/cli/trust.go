package cli

import (
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/escrow/escrow/internal/hint"
	"github.com/escrow/escrow/internal/policy"
	"github.com/escrow/escrow/internal/terminal"
	"github.com/escrow/escrow/internal/text"
)

func trustCommand() *cobra.Command {
	var sha256 string
	var show, revoke, asJSON bool
	cmd := &cobra.Command{
		Use:     "trust",
		Short:   "Approve what the project's policy allows",
		GroupID: groupPolicy,
		Example: "  escrow trust --show\n  escrow trust",
		Args:    usageArgs(cobra.NoArgs),
	}
	flags := addPolicyFlags(cmd)
	cmd.Flags().StringVar(&sha256, "sha256", "", "approve without asking, and only if the policy's digest is `H`")
	cmd.Flags().BoolVar(&show, "show", false, "show what the policy asks for, and record nothing")
	cmd.Flags().BoolVar(&revoke, "revoke", false, "take an approval back")
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		pinned := cmd.Flags().Changed("sha256") // an empty one, from an unset variable, must fail
		if show && revoke || pinned && (show || revoke) {
			return usage(errors.New("--sha256, --show and --revoke exclude one another"))
		}
		request, err := requestTrust(flags)
		switch {
		case err != nil:
			return err
		case len(request.Files) == 0:
			return hint.Wrap(errors.New("this project has no policy file"), "`escrow init` writes one")
		case revoke:
			err = request.Revoke()
		case show:
		case pinned && !strings.EqualFold(sha256, request.SHA256):
			return needsDecision(hint.Wrap(fmt.Errorf("the policy's digest is %s, not %q", request.SHA256, sha256),
				"it has changed: see what it asks for with `escrow trust --show`"))
		case !pinned && canAsk() && !request.Trusted() && len(request.Widens) > 0:
			err = askForTrust(request)
		default:
			err = request.Approve()
		}
		if err != nil {
			return err
		}
		return printTrust(request, asJSON)
	}
	return cmd
}

func requestTrust(flags *policy.Flags) (*policy.TrustRequest, error) {
	if insideSandbox() {
		return nil, errors.New("a policy cannot be trusted from inside the sandbox")
	}
	options, err := policyOptions(flags, nil, false)
	if err != nil {
		return nil, err
	}
	return policy.RequestTrust(options)
}

func printTrust(request *policy.TrustRequest, asJSON bool) error {
	trusted := request.Trusted()
	if asJSON {
		return printJSON(struct {
			Version int  `json:"version"`
			Trusted bool `json:"trusted"`
			*policy.TrustRequest
		}{jsonVersion, trusted, request})
	}
	state := "not trusted"
	if trusted {
		state = "trusted"
	}
	for _, file := range request.Files {
		fmt.Printf("%s: %s\n", state, text.Escape(file))
	}
	fmt.Printf("sha256: %s\n", request.SHA256)
	for _, line := range request.Widens {
		fmt.Printf("allows: %s\n", text.Escape(line))
	}
	if len(request.Widens) == 0 {
		fmt.Println("It allows nothing more than your own policy, and so needs no trust.")
	}
	return nil
}

func canAsk() bool { return isTerminal(os.Stdin) && isTerminal(os.Stderr) }

// confirm takes nothing but a typed "yes" for an answer.
func confirm(question string) (bool, error) {
	terminal.Reset()
	answer, err := terminal.Ask(question + ` Type "yes": `)
	if errors.Is(err, terminal.ErrCancelled) {
		return false, nil
	}
	return strings.EqualFold(answer, "yes"), err
}

// askForTrust records the very content that was shown, whatever the files hold by then.
func askForTrust(request *policy.TrustRequest) error {
	printError(&policy.UntrustedError{TrustRequest: request})
	yes, err := confirm("Trust it?")
	if err != nil {
		return err
	}
	if !yes {
		return needsDecision(errors.New("the project's policy was not trusted"))
	}
	return request.Approve()
}
