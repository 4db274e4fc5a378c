- name: Let flannel's VXLAN through ufw
  hosts: k3s_cluster
  become: true
  gather_facts: false
  tasks:
    - name: Allow UDP 8472 from each other node
      community.general.ufw:
        rule: allow
        proto: udp
        port: "8472"
        from_ip: "{{ hostvars[item].ansible_host }}"
      loop: "{{ groups.k3s_cluster | difference([inventory_hostname]) }}"
