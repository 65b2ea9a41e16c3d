#include "sandbox/tenants.h"

#include "sandbox/internal.h"

static struct list tenants = LIST_INIT(tenants);

void tenants_add(struct tenant *tenant)
{
	list_append(&tenants, &tenant->link);
}

const struct tenant *fleet_tenant(const struct fleet *fleet)
{
	/* For a fleet that was opened outside a server. */
	static struct tenant alone = { "operator", true, true };

	LIST_EACH(link, &tenants) {
		const struct tenant *tenant = CONTAINER_OF(link, struct tenant, link);

		if (tenant->policy == fleet->policy)
			return tenant;
	}
	alone.quotas = quotas_unlimited();
	return &alone;
}

bool tenants_are_several(void)
{
	size_t count = 0;

	LIST_EACH(link, &tenants)
		count += !CONTAINER_OF(link, struct tenant, link)->locked_out;
	return count > 1;
}

static const struct tenant *next_tenant(const struct tenant *previous)
{
	for (struct list *link = previous ? previous->link.next : tenants.next; link != &tenants;
	     link = link->next) {
		const struct tenant *tenant = CONTAINER_OF(link, struct tenant, link);

		if (tenant->fleet && !tenant->locked_out)
			return tenant;
	}
	return NULL;
}

struct fleet *tenants_next_fleet(const struct fleet *previous)
{
	const struct tenant *tenant = next_tenant(previous ? fleet_tenant(previous) : NULL);

	return tenant ? tenant->fleet : NULL;
}

struct sandbox *tenants_find_sandbox(const char *id)
{
	for (const struct tenant *tenant = NULL; (tenant = next_tenant(tenant));) {
		struct sandbox *sandbox = fleet_find_any(tenant->fleet, id);

		if (sandbox)
			return sandbox;
	}
	return NULL;
}

int tenant_check_host_template(const struct fleet *fleet, struct error *err)
{
	return fleet_tenant(fleet)->offers_host_template
	               ? 0
	               : error_set(
				 err, -ENOENT,
				 "a server with a second tenant, or that listens beyond loopback, "
				 "offers its host's files only if started with --template host");
}
