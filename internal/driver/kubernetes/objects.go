package kubernetes

import meta "k8s.io/apimachinery/pkg/apis/meta/v1"

// These are the fields of the core API that the driver uses. The generated
// types for all of it would add megabytes to a program that is copied into each pod.

type pod struct {
	meta.TypeMeta   `json:",inline"`
	meta.ObjectMeta `json:"metadata"`
	Spec            podSpec   `json:"spec"`
	Status          podStatus `json:"status,omitzero"`
}

func (p pod) ref() ref { return ref{p.Namespace, p.Name} }

type podSpec struct {
	InitContainers                []containerSpec   `json:"initContainers,omitempty"`
	Containers                    []containerSpec   `json:"containers"`
	Volumes                       []volume          `json:"volumes,omitempty"`
	RestartPolicy                 string            `json:"restartPolicy"`
	TerminationGracePeriodSeconds int               `json:"terminationGracePeriodSeconds"`
	AutomountServiceAccountToken  bool              `json:"automountServiceAccountToken"`
	EnableServiceLinks            bool              `json:"enableServiceLinks"`
	HostNetwork                   bool              `json:"hostNetwork,omitempty"`
	HostPID                       bool              `json:"hostPID,omitempty"`
	HostIPC                       bool              `json:"hostIPC,omitempty"`
	NodeSelector                  map[string]string `json:"nodeSelector"`
	RuntimeClassName              string            `json:"runtimeClassName,omitempty"`
	DNSPolicy                     string            `json:"dnsPolicy"`
	DNSConfig                     dnsConfig         `json:"dnsConfig"`
	SecurityContext               podSecurity       `json:"securityContext"`
}

type dnsConfig struct {
	Nameservers []string  `json:"nameservers"`
	Options     []setting `json:"options"`
}

type setting struct {
	Name  string `json:"name"`
	Value string `json:"value,omitempty"`
}

type podSecurity struct {
	RunAsNonRoot   bool `json:"runAsNonRoot"`
	SeccompProfile struct {
		Type string `json:"type"`
	} `json:"seccompProfile"`
	Sysctls []setting `json:"sysctls"`
}

type containerSpec struct {
	Name                     string            `json:"name"`
	Image                    string            `json:"image"`
	ImagePullPolicy          string            `json:"imagePullPolicy"`
	Command                  []string          `json:"command"`
	WorkingDir               string            `json:"workingDir"`
	VolumeMounts             []mount           `json:"volumeMounts,omitempty"`
	Resources                resources         `json:"resources,omitzero"`
	SecurityContext          containerSecurity `json:"securityContext"`
	TerminationMessagePolicy string            `json:"terminationMessagePolicy"`
}

type containerSecurity struct {
	account
	AllowPrivilegeEscalation bool `json:"allowPrivilegeEscalation"`
	ReadOnlyRootFilesystem   bool `json:"readOnlyRootFilesystem"`
	Capabilities             struct {
		Drop []string `json:"drop"`
	} `json:"capabilities"`
}

// account is who a container runs as. Zero leaves that to the image.
type account struct {
	User  int64 `json:"runAsUser,omitempty"`
	Group int64 `json:"runAsGroup,omitempty"`
}

type resources struct {
	Limits   map[string]string `json:"limits,omitempty"`
	Requests map[string]string `json:"requests,omitempty"`
}

type volume struct {
	Name     string    `json:"name"`
	EmptyDir *struct{} `json:"emptyDir"`
}

type mount struct {
	Name      string `json:"name"`
	MountPath string `json:"mountPath"`
	SubPath   string `json:"subPath,omitempty"`
	ReadOnly  bool   `json:"readOnly,omitempty"`
}

type podStatus struct {
	Phase string `json:"phase"`
	cause
	Conditions []struct {
		Type   string `json:"type"`
		Status string `json:"status"`
		cause
	} `json:"conditions"`
	NominatedNodeName     string            `json:"nominatedNodeName"`
	InitContainerStatuses []containerStatus `json:"initContainerStatuses"`
	ContainerStatuses     []containerStatus `json:"containerStatuses"`
}

type cause struct {
	Reason  string `json:"reason"`
	Message string `json:"message"`
}

type containerStatus struct {
	Name  string `json:"name"`
	Image string `json:"image"`
	State state  `json:"state"`
}

type state struct {
	Waiting    *cause       `json:"waiting"`
	Running    *struct{}    `json:"running"`
	Terminated *termination `json:"terminated"`
}

type termination struct {
	ExitCode int `json:"exitCode"`
	cause
}

type event struct{ cause }
