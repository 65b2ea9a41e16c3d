/* What a sandbox has lately tried to reach: the end of its part of the audit trail. */
#pragma once

#include "sandbox/sandbox.h"

/*
 * Its audit lines, oldest first, from after that serial. Each gains a "serial", and "canAllow": is
 * it only the sandbox's own rules that still stand in the way?
 */
json_t *sandbox_traffic(const struct sandbox *sandbox, uint64_t after);
/* Adds a name or an address to its own rules. -ERANGE beyond what the operator allows. */
int sandbox_allow_host(struct sandbox *sandbox, struct span host, struct error *err);

/* For egress_overhear(). */
void fleet_on_audit(void *fleet, const char *id, struct span lines);
