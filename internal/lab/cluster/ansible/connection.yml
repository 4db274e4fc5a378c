# How Ansible logs in to the lab's nodes. Most settings have two names, and a playbook's variables may use either.
ansible_user: root
ansible_ssh_user: root
ansible_port: 22
ansible_ssh_port: 22
ansible_private_key_file: /etc/ansible/key
ansible_ssh_private_key_file: /etc/ansible/key
ansible_password: ""
ansible_ssh_pass: ""
ansible_ssh_password: ""
ansible_ssh_common_args: ""
ansible_ssh_extra_args: ""
ansible_ssh_args: -o ControlMaster=auto -o ControlPersist=60s -o ServerAliveInterval=5 -o UserKnownHostsFile=/dev/null -o SendEnv=LC_K3REPRO_JOB
