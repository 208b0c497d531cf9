"""What protects a site: its policy, keys, masks, rules and the mods that apply them."""
