#include "isolation/process/furnished.h"

#include <stdio.h>

#include "base/alloc.h"
#include "base/path.h"
#include "base/shell.h"
#include "layers/host.h"

#define E2B_USER "user"
#define SEARCHED_MAX 32 /* folders of PATH */
#define SPARE_HOME "/home/user"

static int find_user(struct furnished *furnished, const struct template_handle *template,
                     struct error *err)
{
	const char *named = template->record.user;
	struct guest_defaults *defaults = &furnished->defaults;
	AUTO_BUF struct buf passwd = { 0 }, group = { 0 };

	layers_read(&template->layer_paths, "/etc/passwd", &passwd, USER_DATABASE_MAX);
	layers_read(&template->layer_paths, "/etc/group", &group, USER_DATABASE_MAX);
	defaults->has_e2b_user = image_user_resolve(E2B_USER, buf_span(&passwd), buf_span(&group),
	                                            &furnished->user, err) == 0;
	if (!named || !*named)
		named = furnished->purpose == FOR_SERVING && defaults->has_e2b_user ? E2B_USER
		                                                                    : "root";
	defaults->user = xstrdup(named);
	return image_user_resolve(named, buf_span(&passwd), buf_span(&group), &furnished->user,
	                          err);
}

static void supply_to_user(struct furnished *furnished, const char *path, mode_t mode)
{
	const struct account *account = &furnished->user.account;

	image_supply(&furnished->image, path, S_IFDIR | mode, account->uid, account->gid);
}

/* A run may mount a kept home there, and puts files in it. */
static void settle_home(struct furnished *furnished)
{
	struct account *account = &furnished->user.account;
	AUTO_FOUND struct found found;
	struct error ignored;
	int r = layers_find(furnished->image.layers, account->home, &found);
	bool fit = (r == -ENOENT || r == -EACCES || (r == 0 && S_ISDIR(found.st.st_mode))) &&
	           strcmp(found.path, "/") != 0 &&
	           policy_check_guest_path(found.path, &ignored) == 0;

	if (r != -EACCES || !fit)
		snprintf(account->home, sizeof(account->home), "%s", fit ? found.path : SPARE_HOME);
	supply_to_user(furnished, account->home, 0700);
}

static void add_folders(struct furnished *furnished, const struct policy *policy)
{
	struct image *image = &furnished->image;
	struct stat st;

	image_reserve(image, GUEST_PROGRAMS, 0755);
	if (furnished->purpose == FOR_RUNNING) {
		image_reserve(image, GUEST_STAND_INS, 0755);
		settle_home(furnished);
	}
	if (furnished->purpose != FOR_BUILDING)
		image_supply(image, "/tmp", S_IFDIR | 01777, 0, 0);
	if (furnished->purpose == FOR_SERVING)
		image_supply(image, "/code", S_IFDIR | 01777, 0, 0);
	if (furnished->defaults.workdir)
		supply_to_user(furnished, furnished->defaults.workdir, 0755);
	for (size_t i = 0; i < policy->mount_count; i++) {
		const struct policy_mount *mount = &policy->mounts[i];

		if (stat(mount->source, &st) == 0)
			image_add_mount_point(image, mount->dest, S_ISDIR(st.st_mode));
	}
}

/* The SDKs start a login shell, and most distributions' /etc/profile then sets a PATH of its own.
 */
static void keep_path_in_logins(struct image *image, const char *path)
{
	if (!path || !layers_have(image->layers, "/etc/profile.d", S_IFDIR))
		return;
	AUTO_FREE char *word = shell_word(path);
	AUTO_FREE char *script = xformat("export PATH=%s\n", word);
	image_put_file(image, "/etc/profile.d/00-hutch.sh", script);
}

static void find_python(struct furnished *furnished)
{
	struct guest_defaults *defaults = &furnished->defaults;
	struct span folders = span_of(env_get(&defaults->env, "PATH")), folder;

	for (int i = 0; i < SEARCHED_MAX && defaults->python_argv.count == 0 &&
	                span_take_item(&folders, ':', &folder);
	     i++) {
		AUTO_FREE char *path = xformat("%.*s/python3", (int)folder.len, folder.data);
		AUTO_FOUND struct found found;
		int r = layers_find(furnished->image.layers, path, &found);

		/* It may be in a folder that we cannot see into, so the agent must look. */
		if (r == -EACCES)
			break;
		if (r == 0 && S_ISREG(found.st.st_mode) && path[0] == '/')
			strv_add(&defaults->python_argv, path);
	}
	/* A client may yet install one. */
	if (defaults->python_argv.count == 0)
		strv_add(&defaults->python_argv, "python3");
	strv_add(&defaults->python_argv, GUEST_PROGRAMS "/kernels/python");
}

bool furnished_swaps_ids(const struct furnished *furnished, const struct ids *ids)
{
	const struct account *account = &furnished->user.account;

	return furnished->purpose == FOR_RUNNING && ids->kind == IDS_SUBORDINATE &&
	       (account->uid != GUEST_ID || account->gid != GUEST_ID);
}

int furnished_init(struct furnished *out, enum purpose purpose,
                   const struct template_handle *template, const struct ids *ids,
                   const struct policy *policy, const struct egress *egress, struct error *err)
{
	const struct template_record *record = &template->record;
	struct guest_defaults *defaults = &out->defaults;

	*out = (struct furnished){ purpose };
	int r = find_user(out, template, err);
	if (r < 0)
		return r;
	if (record->workdir && *record->workdir)
		defaults->workdir = path_resolve("/", record->workdir);
	env_set(&defaults->env, "PATH", SYSTEM_PATH);
	if (purpose == FOR_SERVING)
		env_set(&defaults->env, "LANG", "C.UTF-8");
	env_merge(&defaults->env, &record->env);

	image_init(&out->image, &template->layer_paths,
	           ids->kind == IDS_SINGLE || furnished_swaps_ids(out, ids) ? NULL : ids);
	add_folders(out, policy);
	egress_add_trust_to_image(egress, &out->image, purpose != FOR_BUILDING, &defaults->env);
	/* apt downloads as a user of its own, unless told that there is none. */
	if ((ids->kind == IDS_SINGLE || purpose == FOR_RUNNING) &&
	    layers_have(out->image.layers, "/etc/apt/apt.conf.d", S_IFDIR))
		image_put_file(&out->image, "/etc/apt/apt.conf.d/99hutch-user",
		               "APT::Sandbox::User \"root\";\n");
	if (purpose == FOR_SERVING) {
		keep_path_in_logins(&out->image, env_get(&record->env, "PATH"));
		find_python(out);
	}
	return 0;
}

void furnished_done(struct furnished *furnished)
{
	image_done(&furnished->image);
	strv_done(&furnished->defaults.env);
	strv_done(&furnished->defaults.python_argv);
	free(TAKE_PTR(furnished->defaults.user));
	free(TAKE_PTR(furnished->defaults.workdir));
}
