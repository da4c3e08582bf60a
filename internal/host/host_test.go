package host

import (
	"strings"
	"testing"
)

func TestForTarget(t *testing.T) {
	if h, err := ForTarget("linux-v6"); err != nil || h.LandlockABI != 6 || h.Target() != "linux-v6" {
		t.Errorf("linux-v6: %+v, %v", h, err)
	}
	if h, err := ForTarget("macos"); err != nil || h.Target() != "macos" {
		t.Errorf("macos: %+v, %v", h, err)
	}
	for name, want := range map[string]string{
		"darwin": "unknown", "6": "unknown", "linux-v": "unknown", "linux-v-1": "unknown", "linux-v06": "unknown", "linux-v99": "unknown",
	} {
		if _, err := ForTarget(name); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: %v", name, err)
		}
	}
}
