"""What debug domains and tests add: canaries, access checks, injected faults and traces."""
