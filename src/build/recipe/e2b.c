/* What E2B does around the steps that a client lists. */
#include "base/alloc.h"
#include "build/recipe/recipe.h"

/* The command is $0. Most distributions' /etc/profile would drop the template's PATH. */
static const char login_shell[] =
	"shell=/bin/bash; [ -x $shell ] || shell=/bin/sh; "
	"exec $shell -l -c 'PATH=$1:$PATH; shift; '\"$0\" $shell \"$PATH\"";

/* Written to the files, since useradd is not in every image, and fails where there is one id. */
static const char add_user[] =
	"set -e\n"
	"mkdir -p /etc/sudoers.d /home /code /usr/local/bin /tmp\n"
	"touch /etc/passwd /etc/group\n"
	"unused() { id=1000; while grep -q \"^[^:]*:[^:]*:$id:\" $1; do id=$((id + 1)); done; }\n"
	"shell=/bin/bash; [ -x $shell ] || shell=/bin/sh\n"
	"if ! grep -q ^user: /etc/passwd; then\n"
	"  grep -q ^user: /etc/group || { unused /etc/group; echo user:x:$id: >>/etc/group; }\n"
	"  gid=$(grep ^user: /etc/group | cut -d: -f3)\n"
	"  unused /etc/passwd; echo user:x:$id:$gid::/home/user:$shell >>/etc/passwd\n"
	"  [ ! -e /etc/shadow ] || echo 'user:*:::::::' >>/etc/shadow\n"
	"  mkdir -p /home/user\n"
	"  [ ! -d /etc/skel ] || cp -R /etc/skel/. /home/user\n"
	"  chown -R $id:$gid /home/user 2>/dev/null || :\n"
	"fi\n"
	"echo 'user ALL=(ALL:ALL) NOPASSWD: ALL' >/etc/sudoers.d/user\n"
	"chmod 440 /etc/sudoers.d/user\n"
	"chmod 1777 /tmp\n"
	"find /code /usr/local -type d -exec chmod a+rwx {} +\n";

static const char add_tools[] =
	"has() { command -v $1 >/dev/null; }\n"
	"for tool in bash sudo curl git jq socat ss pgrep; do\n"
	"  has $tool || missing=\"$missing $tool\"\n"
	"done\n"
	"[ -n \"$missing\" ] || exit 0\n"
	"echo \"The image lacks:$missing\"\n"
	"wanted=$(echo $missing ca-certificates | sed 's/ss/iproute2/; s/pgrep/procps/')\n"
	"set -e\n"
	"if has apt-get; then\n"
	"  export DEBIAN_FRONTEND=noninteractive\n"
	"  apt-get -qq -o Acquire::Retries=0 update\n"
	"  apt-get -qq -o Dpkg::Use-Pty=0 install --no-install-recommends $wanted >/dev/null\n"
	"elif has apk; then\n"
	"  apk add -q --no-cache $wanted\n"
	"elif has dnf; then\n"
	"  dnf -qy install $(echo $wanted | sed 's/iproute2/iproute/; s/procps/procps-ng/')\n"
	"else\n"
	"  exit 1\n"
	"fi\n";

/* Each goes right after the FROM, so the last comes first. */
static struct step *insert(struct recipe *recipe, enum step_kind kind, const char *text,
                           const char *const *args)
{
	APPEND(recipe->steps, recipe->count) = (struct step){ 0 };

	struct step *step = &recipe->steps[1];
	memmove(step + 1, step, (recipe->count - 2) * sizeof(*step));
	*step = (struct step){ kind, xstrdup("base"), xstrdup(text),
		               .forced = recipe->steps[0].forced };
	while (*args)
		strv_add(&step->args, *args++);
	return step;
}

static struct step *insert_script(struct recipe *recipe, const char *text, const char *script)
{
	struct step *step =
		insert(recipe, STEP_RUN, text, (const char *[]){ "/bin/sh", "-c", script, NULL });

	step->direct = true;
	step->user = xstrdup("root");
	return step;
}

void recipe_adapt_to_e2b(struct recipe *recipe, bool is_bare_image)
{
	recipe->is_e2b = true;
	for (size_t i = 0; i < recipe->count; i++)
		free(TAKE(recipe->steps[i].place,
		          i == 0 ? xstrdup("base") : xformat("step %zu", i)));
	insert(recipe, STEP_SHELL, "", (const char *[]){ "/bin/sh", "-c", login_shell, NULL });
	if (!is_bare_image)
		return;
	insert_script(recipe, "Adding sudo, curl, git and other tools", add_tools)->if_it_fails =
		"they were not installed, so the template has only the image's own tools";
	insert_script(recipe, "Adding the account `user`", add_user);
	insert(recipe, STEP_RESET, "", (const char *[]){ "user", NULL });
}
