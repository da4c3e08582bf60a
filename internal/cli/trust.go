package cli

import (
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/escrow/escrow/internal/app"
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
		a := newApp()
		request, err := a.RequestTrust(*flags)
		switch {
		case err != nil:
			return err
		case revoke:
			err = request.Revoke()
		case show:
		case pinned:
			err = app.TrustDigest(request, sha256)
		default:
			err = a.Trust(request)
		}
		if err != nil {
			return err
		}
		return printTrust(request, asJSON)
	}
	return cmd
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

func askForTrust(request *policy.TrustRequest) (bool, error) {
	printError(&policy.UntrustedError{TrustRequest: request})
	return confirm("Trust it?")
}
