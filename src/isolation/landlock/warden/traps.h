/*
 * A second seccomp filter, on top of the allow list. It refuses what would reach the host through a
 * shared namespace, and hands the warden the calls that only sometimes would.
 */
#pragma once

/* Needs no_new_privs. Returns the descriptor on which the trapped calls arrive. */
int traps_load(int abi);
