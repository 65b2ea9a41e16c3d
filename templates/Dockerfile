# The stock templates. ./build makes ROOT from the lists of packages, and then runs this.
ARG ROOT

FROM $ROOT AS debian

FROM debian AS base
# The user is written to the files, since useradd cannot work where there is only one id.
RUN <<EOF
set -e
echo 'user:x:1000:1000::/home/user:/bin/bash' >>/etc/passwd
echo 'user:x:1000:' >>/etc/group
echo 'user:*:::::::' >>/etc/shadow
echo 'user:!::' >>/etc/gshadow
echo 'user ALL=(ALL:ALL) NOPASSWD: ALL' >/etc/sudoers.d/user
chmod 440 /etc/sudoers.d/user
# No service is started by installing its package: there is no init to run it.
printf '#!/bin/sh\nexit 101\n' >/usr/sbin/policy-rc.d
chmod 755 /usr/sbin/policy-rc.d
echo 'debconf debconf/frontend select Noninteractive' | debconf-set-selections
# As in E2B's templates, pip and npm install for everyone, without sudo.
printf '[global]\nbreak-system-packages = true\n' >/etc/pip.conf
ln -s /usr/bin/yarnpkg /usr/local/bin/yarn
mkdir /code
chmod -R a+rwX /code /usr/local
EOF
COPY --from=debian --chown=user /etc/skel /home/user
ENV LANG=C.UTF-8
USER user
WORKDIR /home/user

# A stage of its own, so that the wheels are not left in a layer.
FROM debian AS python-libraries
COPY wheels /wheels
RUN pip install --quiet --no-index --no-cache-dir --ignore-installed --break-system-packages \
	--root-user-action=ignore --no-warn-script-location --root=/installed /wheels/* && \
	chmod -R a+rwX /installed/usr/local

FROM base AS code-interpreter-v1
COPY --from=python-libraries /installed/usr/local /usr/local
# Otherwise each sandbox would list the fonts for itself.
RUN python3 -c 'import matplotlib.pyplot'
LABEL hutch.warm-modules="numpy, pandas"

FROM debian AS isolate
COPY workerd /usr/local/bin/workerd
RUN echo 'user:x:1000:1000::/home/user:/bin/bash' >>/etc/passwd && echo 'user:x:1000:' >>/etc/group
COPY --from=debian --chown=user /etc/skel /home/user
ENV LANG=C.UTF-8
USER user
WORKDIR /home/user
