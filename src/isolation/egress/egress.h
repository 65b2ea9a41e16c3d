/*
 * hutch's side of the gateway, for any level. It reads the secrets, starts the gateway when a
 * sandbox first needs it and again if it dies, and hands it each sandbox's sockets. Until then, and
 * whenever it is down, those sockets just wait: nothing gets out.
 */
#pragma once

#include "channel/gateway.h"
#include "layers/image.h"
#include "policy/policy.h"

struct egress;
struct egress_link;

/* The event loop must exist. The policy must outlive the result. */
int egress_new(const struct policy *policy, struct egress **out, struct error *err);
/*
 * For sandboxes that outlive this process. What they have been given (the gateway's certificate,
 * the placeholders) is taken from the object `remembered`, and noted there. It is secret.
 */
int egress_new_lasting(const struct policy *policy, json_t *remembered, struct egress **out,
                       struct error *err);
/* Runs the loop until the gateway has said all about the sandboxes that have ended. */
void egress_settle(struct egress *egress);
/* Accepts NULL. */
void egress_free(struct egress *egress);

/* Placeholders, unless it is for a set-up phase, and the variables that name the trusted roots. */
void egress_add_env(const struct egress *egress, bool with_secrets, struct strv *env);
/* Adds those roots to a view that has the template in it already. */
void egress_add_trust(const struct egress *egress, struct view *view);
/*
 * The same for a stored template, whose own roots stay trusted. With `amend`, its system bundle and
 * keystore get ours too. `env` is the template's, and may gain a variable for Java.
 */
void egress_add_trust_to_image(const struct egress *egress, struct image *image, bool amend,
                               struct strv *env);
/*
 * For a level without mounts: writes them, if there are any, into a folder that the guest can read,
 * as TRUST_BUNDLE_NAME and TRUST_KEYSTORE_NAME. From then on egress_add_env() points there.
 */
int egress_write_trust(struct egress *egress, const char *folder, struct error *err);

/*
 * Takes over the sockets, which must not block; `tcp_fd` is -1 for a sandbox with no network.
 *
 * If `dns_fd` is -1, nothing is captured, and the listener (TCP or Unix) is an HTTP proxy's: it
 * takes CONNECT HOST:PORT, and plain requests for http:// URLs. localhost means a --host-port.
 */
struct egress_link *egress_attach(struct egress *egress, const char *id, bool is_setup,
                                  json_t *client_rules, int dns_fd, int tcp_fd);
/* For a sandbox on another machine, whose connections come through egress_take(). NULL on failure.
 */
struct egress_link *egress_attach_remote(struct egress *egress, const char *id,
                                         json_t *client_rules);
/* Before any is attached: CIDR ranges that count as private. They are borrowed, and may be NULL. */
void egress_set_inner_ranges(struct egress *egress, json_t *ranges);
/* Returns a socket, which is the guest's end of a connection to that name. */
int egress_take(struct egress_link *link, const struct hostname *name, uint16_t port);
/* For such a sandbox: what egress_write_trust() would write. Both may be empty. */
void egress_get_trust(const struct egress *egress, struct span *bundle, struct span *keystore);
/* Adds, as host patterns, all that the operator lets a guest connect to. */
void egress_list_destinations(const struct egress *egress, struct strv *out);
/* A file in memory for the addresses that a sandbox has been told, which its guests may cache. */
int egress_new_aliases(struct span earlier);
/* Another, to be read from its start, whose bytes can be a later one's `earlier`. */
int egress_copy_aliases(int fd);
/* Just after attaching. Any later gateway then knows them too. It is borrowed until detached. */
void egress_keep_aliases_in(struct egress_link *link, int fd);
/* The password that such a proxy wants, with any user name. It needs no escaping in a URL. */
const char *egress_proxy_token(const struct egress *egress);
/* They apply to every connection made after this returns, and to those that are open. */
void egress_set_rules(struct egress_link *link, json_t *client_rules);
/*
 * After a change to the policy's network, which then applies in the same way. A failure changes
 * nothing here, and the caller must undo its own change. A sandbox with no listener stays offline,
 * and a rule can be narrowed only if the gateway opened TLS from the start: both are failures.
 */
int egress_refresh(struct egress *egress, struct error *err);
/* Accepts NULL. */
void egress_detach(struct egress_link *link);

/* Besides the trail, `hear` gets the gateway's audit lines about each sandbox. */
typedef void egress_audit_fn(void *owner, const char *id, struct span lines);
void egress_overhear(struct egress *egress, egress_audit_fn *hear, void *owner);
/* Accepts NULL. */
void egress_audit_limit(struct egress *egress, const char *id, enum limit limit, uint64_t value);
/* For a run: {"host", "port", "reason", "cure"} for each refusal, and where it got to. */
json_t *egress_blocked(const struct egress *egress);
const struct strv *egress_reached(const struct egress *egress);
/* Says one of those refusals on stderr. `id` may be NULL. */
void egress_explain(json_t *blocked, const char *id);
