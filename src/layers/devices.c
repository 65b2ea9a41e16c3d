#include "layers/devices.h"

#include <glob.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "base/path.h"

static const char *const gpu_nodes[] = {
	"/dev/nvidiactl",      "/dev/nvidia[0-9]*",  "/dev/nvidia-uvm", "/dev/nvidia-uvm-tools",
	"/dev/nvidia-modeset", "/dev/nvidia-caps/*", "/dev/dxg", /* WSL2's */
};
/*
 * Drivers are mostly installed under /usr, which every sandbox has. The rest is where the driver
 * asks whether its module is loaded, and how the cards and processors are connected.
 */
static const char *const gpu_folders[] = {
	"/run/opengl-driver",
	"/opt/cuda",
	"/etc/OpenCL",
	"/etc/vulkan",
	"/sys/module/nvidia*",
	"/sys/bus/pci",
	"/sys/class/pci_bus",
	"/sys/devices/pci*",
	"/sys/devices/system/cpu",
	"/sys/devices/system/node",
};

static bool is_shown(const struct view *view, const char *path)
{
	for (size_t i = 0; i < view->count; i++)
		if (strcmp(view->entries[i].path, path) == 0)
			return true;
	return false;
}

static int add_node(struct view *view, const char *path, const struct stat *st, struct error *err)
{
	AUTO_FREE char *real = path_make_real(path);
	const mode_t for_all = S_IROTH | S_IWOTH;

	if (is_shown(view, path))
		return 0;
	if (path_within(real, "/dev/pts") || strcmp(real, "/dev/console") == 0)
		return error_set(err, -EPERM,
		                 "--device %s is a terminal of the host; the sandbox has its own",
		                 path);
	/* Root's guest is a stranger to the host, and /dev has no idmapped mounts. */
	if (geteuid() == 0 && !(st->st_mode & for_all))
		return error_set(err, -EACCES,
		                 "under root the sandbox could not open %s; run hutch as a user "
		                 "who may, or `chmod o+rw` it",
		                 path);
	if (access(path, R_OK) < 0 && access(path, W_OK) < 0)
		return error_set(
			err, -EACCES,
			"you may not open %s, so neither could the sandbox; join its group", path);
	return view_add_checked_bind(view, path, real, st, VIEW_DEVICE, err);
}

static bool is_node(const char *path, struct stat *st)
{
	return stat(path, st) == 0 && (S_ISCHR(st->st_mode) || S_ISBLK(st->st_mode));
}

int devices_add(struct view *view, const char *path, struct error *err)
{
	struct stat st;
	size_t found = 0;
	int r = 0;

	if (is_node(path, &st))
		return add_node(view, path, &st, err);
	if (access(path, F_OK) < 0)
		return error_errno(err, "--device %s", path);

	AUTO_DIR DIR *dir = strcmp(path, "/dev") == 0 ? NULL : dir_open(AT_FDCWD, path);
	for (struct dirent *entry; r == 0 && (entry = dir_next(dir));) {
		AUTO_FREE char *node = path_resolve(path, entry->d_name);

		if (is_node(node, &st) && ++found)
			r = add_node(view, node, &st, err);
	}
	return r < 0 || found ? r
	                      : error_set(err, -EINVAL,
	                                  "--device %s is not a device, nor a folder of a few; "
	                                  "show files with --ro",
	                                  path);
}

static void find_all(const char *const *patterns, size_t count, glob_t *out)
{
	for (size_t i = 0; i < count; i++)
		glob(patterns[i], i ? GLOB_APPEND : 0, NULL, out);
}

int devices_add_gpu(struct view *view, struct error *err)
{
	CLEANUP(globfree) glob_t nodes = { 0 }, folders = { 0 };
	struct stat st;
	int r = 0;

	if (!is_node("/dev/nvidiactl", &st) && !is_node("/dev/dxg", &st))
		return error_set(err, -ENODEV,
		                 "--gpu needs NVIDIA's driver, and there is no /dev/nvidiactl; "
		                 "install it, or run nvidia-smi once to have it make its nodes");
	/* A program would have a setuid helper make it, which cannot work inside. */
	if (!is_node("/dev/nvidia-uvm", &st) && !is_node("/dev/dxg", &st))
		return error_set(
			err, -ENODEV,
			"--gpu needs /dev/nvidia-uvm; run `nvidia-modprobe -u -c 0` to make it");
	find_all(gpu_nodes, ARRAY_LEN(gpu_nodes), &nodes);
	find_all(gpu_folders, ARRAY_LEN(gpu_folders), &folders);
	for (size_t i = 0; r == 0 && i < nodes.gl_pathc; i++) {
		const char *path = nodes.gl_pathv[i];

		/* Some of these are for administrators alone. */
		if (is_node(path, &st) &&
		    (st.st_mode & S_IROTH || !path_within(path, "/dev/nvidia-caps")))
			r = add_node(view, path, &st, err);
	}
	for (size_t i = 0; r == 0 && i < folders.gl_pathc; i++)
		if (!is_shown(view, folders.gl_pathv[i]))
			r = view_add_bind(view, folders.gl_pathv[i], folders.gl_pathv[i], 0, err);
	return r;
}
