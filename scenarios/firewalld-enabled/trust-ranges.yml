- name: Let pods through firewalld
  hosts: k3s_cluster
  become: true
  gather_facts: false
  tasks:
    - name: Trust the pod and service ranges
      ansible.posix.firewalld:
        zone: trusted
        source: "{{ item }}"
        state: enabled
        permanent: true
        immediate: true
      loop: [10.42.0.0/16, 10.43.0.0/16]
