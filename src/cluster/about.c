#include "cluster/about.h"

#include "base/alloc.h"
#include "cluster/settings.h"
#include "layers/host.h"

#define USER_PREFIX "/home/user/.local"

static json_t *variables(json_t *template, struct span image)
{
	AUTO_STRV struct strv env = { 0 }, own = { 0 };
	json_t *list = json_array(), *value;
	const char *name;

	env_set(&env, "PATH", SYSTEM_PATH);
	env_set(&env, "LANG", "C.UTF-8");
	/* Without root the system's folders cannot be changed, so packages go into the home. */
	if (!settings_flag(template, "root")) {
		env_set(&env, "NPM_CONFIG_PREFIX", USER_PREFIX);
		env_set(&env, "PIP_BREAK_SYSTEM_PACKAGES", "1");
	}
	field_list(image, FIELD_ENV, &own);
	for (size_t i = 0; i < own.count; i++)
		if (strchr(own.items[i], '='))
			env_put(&env, own.items[i]);
	json_object_foreach(json_object_get(template, "env"), name, value)
		env_set(&env, name, json_string_value(value));
	for (size_t i = 0; i < env.count; i++)
		json_array_append_new(list, json_text(span_of(env.items[i])));
	return list;
}

json_t *about_new(json_t *template, struct span image)
{
	AUTO_FREE char *cwd = field_text(image, FIELD_CWD), *python = field_text(image, FIELD_PATH);
	const char *workdir = json_get_string(template, "workdir") ?: cwd ?: "/";
	json_t *about = level_traits(template);

	json_object_update_new(
		about,
		json_pack("{s:i, s:o, s:O, s:o*, s:o}", "format", POD_NOTE_FORMAT, "env",
	                  variables(template, image), "user", json_object_get(template, "user"),
	                  "workdir", strcmp(workdir, "/") == 0 ? NULL : json_text(span_of(workdir)),
	                  "python", json_text(span_of(python ?: "python3"))));
	return about;
}

int about_parse(const char *text, json_t **out, struct error *err)
{
	AUTO_JSON json_t *about = json_loads(text, 0, NULL);

	if (json_integer_value(json_object_get(about, "format")) != POD_NOTE_FORMAT)
		return error_set(err, -ENOTSUP, "a newer hutch made it; upgrade this server");
	*out = TAKE_PTR(about);
	return 0;
}

void about_to_defaults(json_t *about, const struct egress *egress, struct guest_defaults *out)
{
	const char *workdir = json_get_string(about, "workdir");
	json_t *variable;
	size_t i;

	*out = (struct guest_defaults){ .user = xstrdup(kube_text(about, "user")),
		                        .workdir = workdir ? xstrdup(workdir) : NULL,
		                        .has_e2b_user = true };
	json_array_foreach(json_object_get(about, "env"), i, variable)
		strv_add(&out->env, json_string_value(variable) ?: "");
	egress_add_env(egress, true, &out->env);
	if (env_get(&out->env, "JAVA_HOME") && env_get(&out->env, "SSL_CERT_FILE") &&
	    !env_get(&out->env, "JAVA_TOOL_OPTIONS"))
		env_set(&out->env, "JAVA_TOOL_OPTIONS",
		        "-Djavax.net.ssl.trustStore=" POD_TRUST "/" TRUST_KEYSTORE_NAME);
	strv_add(&out->python_argv, kube_text(about, "python"));
	strv_add(&out->python_argv, GUEST_PROGRAMS "/kernels/python");
}

void defaults_done(struct guest_defaults *defaults)
{
	strv_done(&defaults->env);
	strv_done(&defaults->python_argv);
	free(defaults->user);
	free(defaults->workdir);
}
