#include "layers/host.h"

#include <fnmatch.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "base/path.h"

static const char *const system_folders[] = {
	"/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32",
};

/* What ordinary programs need of /etc. Nothing here is a place where credentials are kept. */
static const char *const etc_paths[] = {
	"/etc/alternatives",
	"/etc/crypto-policies",
	"/etc/debian_version",
	"/etc/fonts",
	"/etc/inputrc",
	"/etc/ld.so.cache",
	"/etc/localtime",
	"/etc/matplotlibrc",
	"/etc/maven/logging",
	"/etc/maven/m2.conf",
	"/etc/mime.types",
	"/etc/os-release",
	"/etc/pki/ca-trust",
	"/etc/pki/tls/cert.pem",
	"/etc/pki/tls/certs",
	"/etc/protocols",
	"/etc/R",
	"/etc/services",
	"/etc/ssl/cert.pem",
	"/etc/ssl/certs",
	"/etc/ssl/openssl.cnf",
	"/etc/ca-certificates/extracted",
};
static const char *const etc_patterns[] = { "python3.*", "java-*-openjdk" };

struct fixture {
	enum view_kind kind;
	const char *path, *source;
};

static const struct fixture common_files[] = {
	{ VIEW_FILE, "/etc/hosts", "127.0.0.1\tlocalhost hutch\n::1\tlocalhost\n" },
	{ VIEW_FILE, "/etc/hostname", "hutch\n" },
	{ VIEW_FILE, "/etc/resolv.conf", "nameserver 127.0.0.1\n" },
	{ VIEW_LINK, "/dev/fd", "/proc/self/fd" },
	{ VIEW_LINK, "/dev/stdin", "/proc/self/fd/0" },
	{ VIEW_LINK, "/dev/stdout", "/proc/self/fd/1" },
	{ VIEW_LINK, "/dev/stderr", "/proc/self/fd/2" },
	{ VIEW_LINK, "/dev/ptmx", "pts/ptmx" },
	{ VIEW_FOLDER, "/dev/pts", NULL },
};

static const struct fixture fixtures[] = {
	{ VIEW_FILE, "/etc/nsswitch.conf", "passwd: files\ngroup: files\nhosts: files dns\n" },
	/* The system's folders are read-only, so pip installs under the home folder. */
	{ VIEW_FILE, "/etc/pip.conf", "[global]\nbreak-system-packages = true\n" },
	{ VIEW_LINK, "/etc/mtab", "../proc/self/mounts" },
	{ VIEW_FOLDER, "/proc", NULL },
	{ VIEW_FOLDER, "/run", NULL },
	{ VIEW_FOLDER, "/sys", NULL },
};

const char *const common_devices[] = {
	"/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom", "/dev/tty", NULL,
};

void common_files_add(struct view *view)
{
	ARRAY_EACH(file, common_files)
		view_add(view, file->kind, file->path, file->source);
}

int common_devices_add(struct view *view, struct error *err)
{
	int r = 0;

	for (const char *const *device = common_devices; r == 0 && *device; device++)
		r = view_add_bind(view, *device, *device, VIEW_DEVICE, err);
	return r;
}

bool host_template_shows(const char *path)
{
	ARRAY_EACH(folder, system_folders) {
		if (path_within(path, *folder))
			return true;
	}
	return false;
}

/* A link stays a link where its target is in view too, which saves a mount. */
static int mirror(struct view *view, const char *path, struct error *err)
{
	char target[PATH_MAX];
	ssize_t len = readlink(path, target, sizeof(target) - 1);

	if (len < 0 && errno != EINVAL)
		return 0;
	if (len >= 0) {
		AUTO_FREE char *parent = path_parent(path);

		target[len] = '\0';
		AUTO_FREE char *absolute = path_resolve(parent, target);
		if (path_within(absolute, "/usr")) {
			view_add(view, VIEW_LINK, path, target);
			return 0;
		}
		if (access(path, F_OK) < 0)
			return 0;
	}
	return view_add_bind(view, path, path, 0, err);
}

static int mirror_matches(struct view *view, struct error *err)
{
	AUTO_DIR DIR *etc = dir_open(AT_FDCWD, "/etc");
	int r = 0;

	for (struct dirent *entry; r == 0 && (entry = dir_next(etc));) {
		ARRAY_EACH(pattern, etc_patterns) {
			if (entry->d_name[0] != **pattern ||
			    fnmatch(*pattern, entry->d_name, 0) != 0)
				continue;
			AUTO_FREE char *path = path_resolve("/etc", entry->d_name);
			r = mirror(view, path, err);
		}
	}
	return r;
}

static void add_accounts(struct view *view, const struct account *account)
{
	AUTO_BUF struct buf users = { 0 }, groups = { 0 };

	buf_format(&users, "%s:x:%u:%u::%s:/bin/bash\n", account->name, account->uid, account->gid,
	           account->home);
	if (account->uid != 0)
		buf_add(&users, SPAN("root:x:0:0::/root:/bin/bash\n"));
	buf_add(&users, SPAN("nobody:x:65534:65534::/nonexistent:/usr/sbin/nologin\n"));
	buf_add(&groups, SPAN("root:x:0:\nnogroup:x:65534:\n"));
	if (account->gid != 0)
		buf_format(&groups, "%s:x:%u:\n", account->name, account->gid);
	view_add(view, VIEW_FILE, "/etc/passwd", buf_string(&users));
	view_add(view, VIEW_FILE, "/etc/group", buf_string(&groups));
}

/* Debian's launcher reads this folder. Chromium's own sandbox needs namespaces, which we deny. */
static void add_chromium_flags(struct view *view)
{
	if (access("/etc/chromium.d", F_OK) == 0)
		view_add(view, VIEW_FILE, "/etc/chromium.d/hutch",
		         "export CHROMIUM_FLAGS=\"$CHROMIUM_FLAGS --no-sandbox\"\n");
}

void host_template_add_socket_folder(struct view *view)
{
	static const char path[] = "/var/run/postgresql";

	for (size_t i = 0; i < view->count; i++)
		if (path_within(view->entries[i].path, path) ||
		    path_within(path, view->entries[i].path))
			return;
	view_add(view, VIEW_LINK, path, "/tmp");
}

int host_template_add(struct view *view, const struct account *account, struct error *err)
{
	int r = 0;

	common_files_add(view);
	ARRAY_EACH(fixture, fixtures)
		view_add(view, fixture->kind, fixture->path, fixture->source);
	add_accounts(view, account);
	add_chromium_flags(view);
	for (size_t i = 0; r == 0 && i < ARRAY_LEN(system_folders); i++)
		r = mirror(view, system_folders[i], err);
	for (size_t i = 0; r == 0 && i < ARRAY_LEN(etc_paths); i++)
		r = mirror(view, etc_paths[i], err);
	if (r == 0)
		r = common_devices_add(view, err);
	return r < 0 ? r : mirror_matches(view, err);
}
