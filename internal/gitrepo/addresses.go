package gitrepo

// RemoteAddresses lists the addresses of the repository's remotes that are on other machines, in each form that git may use.
func (r *Repo) RemoteAddresses(home string) (addresses []string) {
	settings := r.loadConfig(home, true).settings
	for _, s := range settings {
		if shape := keyShape(s.key); shape != "remote.*.url" && shape != "remote.*.pushurl" {
			continue
		}
		for _, address := range withInsteadOf(s.value, settings) {
			if localPath(address) == "" {
				addresses = append(addresses, address)
			}
		}
	}
	return addresses
}
